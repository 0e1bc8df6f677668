"""The agent's dealings with the kubelet and the API server, checked against the real programs."""

import mmap
import re

import pytest
from google.protobuf.descriptor_pb2 import DescriptorProto
from google.protobuf.descriptor_pb2 import FieldDescriptorProto as Field

from gpufence.agent.admission.protocol import MESSAGES
from tests.cluster.harness import ApiError, tools
from tests.cluster.harness.config import NODE
from tests.cluster.harness.installation import NAMESPACE, NODE_PATH


def test_each_protobuf_field_is_declared_as_the_kubelet_declares_it():
    kinds = {"string": Field.TYPE_STRING, "bool": Field.TYPE_BOOL}
    with (tools.kubernetes() / "kubelet").open("rb") as file:
        kubelet = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    for message, fields in MESSAGES.items():
        # The binary holds its descriptors, each of which starts with the message's name.
        heading = DescriptorProto(name=message).SerializeToString() + b"\x12"
        starts = [found.start() for found in re.finditer(re.escape(heading), kubelet)]
        for name, (number, declared) in fields.items():
            repeated = isinstance(declared, list)
            field = Field(
                name=name,
                number=number,
                label=Field.LABEL_REPEATED if repeated else Field.LABEL_OPTIONAL,
                type=kinds.get(declared[0] if repeated else declared, Field.TYPE_MESSAGE),
            ).SerializeToString()
            assert any(field in kubelet[start : start + 600] for start in starts), (message, name)


def test_an_agent_may_write_to_its_own_node_only(installation):
    def patch_as_the_agent_of(node):
        headers = {
            "Content-Type": "application/merge-patch+json",
            "Impersonate-User": f"system:serviceaccount:{NAMESPACE}:gpufence-agent",
            "Impersonate-Extra-authentication.kubernetes.io%2fnode-name": node,
        }
        change = {"metadata": {"annotations": {"trial": "yes"}}}
        options = {"json": change, "headers": headers, "params": {"dryRun": "All"}}
        return installation.api.request("PATCH", f"{NODE_PATH}/status", **options)

    assert patch_as_the_agent_of(NODE).ok
    with pytest.raises(ApiError, match="only to its own node"):
        patch_as_the_agent_of("node-b")


def test_only_the_agent_is_beyond_the_restricted_level(installation):
    label = "pod-security.kubernetes.io/enforce"
    response = installation.api.request(
        "PATCH",
        f"/api/v1/namespaces/{NAMESPACE}",
        json={"metadata": {"labels": {label: "restricted"}}},
        headers={"Content-Type": "application/merge-patch+json"},
        params={"dryRun": "All"},
    )
    assert re.findall(r'"gpufence-([a-z]+)-', response.headers["Warning"]) == ["agent"]
    assert "other pod" not in response.headers["Warning"]
