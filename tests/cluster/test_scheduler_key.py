"""On the chart as installed, only the kube-scheduler in its own pod can call the extender."""

import ssl
import subprocess

import httpx2
import pytest

from gpufence.scheduler.key import make_key
from tests.cluster.harness import ApiError
from tests.cluster.harness.api import path_of
from tests.cluster.harness.installation import NAMESPACE
from tests.scheduler.replica import as_holder_of

CALL = {"PodNamespace": "default", "PodName": "nobody", "PodUID": "none", "Node": "none"}


def test_the_api_servers_proxy_does_not_reach_bind(installation):
    pod = path_of(installation.pods("scheduler")[0])
    for port, status in [(8888, 503), (8080, 404)]:
        with pytest.raises(ApiError) as refusal:
            installation.api.request("POST", f"{pod}:{port}/proxy/bind", json=CALL)
        assert refusal.value.status == status


def test_a_port_forward_reaches_bind_only_with_the_pods_own_key(installation, tmp_path):
    """It arrives on the pod's loopback address, as a call from an injected sidecar would."""
    cluster, metadata = installation.cluster, installation.pods("scheduler")[0]["metadata"]
    own, other = tmp_path / "own.pem", tmp_path / "other.pem"
    volumes = f"/var/lib/kubelet/pods/{metadata['uid']}/volumes"
    own.write_text(cluster.on_node("cat", f"{volumes}/kubernetes.io~empty-dir/key/key.pem"))
    make_key(other)
    forward = ("kubectl", "port-forward", f"--namespace={NAMESPACE}", metadata["name"], ":8888")

    def bind(scheme, settings):
        with (
            cluster.spawn(*forward, stdout=subprocess.PIPE, text=True) as kubectl,
            cluster.network(),
            httpx2.Client(**settings) as client,
        ):
            address = kubectl.stdout.readline().split()[2]
            return client.post(f"{scheme}://{address}/bind", json=CALL)

    assert bind("https", as_holder_of(own)).json()["Error"].startswith("gpufence: ")
    keyless = as_holder_of(own) | {"verify": False}
    for stranger in [("http", keyless), ("https", keyless), ("https", as_holder_of(other, own))]:
        with pytest.raises((httpx2.NetworkError, httpx2.RemoteProtocolError, ssl.SSLError)):
            bind(*stranger)
