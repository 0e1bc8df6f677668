"""Admission with no server: the work behind `gpufence mutate`."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import jsonpatch

from gpufence.core import names
from gpufence.core.raw import about, mapping
from gpufence.core.request import read_request
from gpufence.local.manifests.reading import Document
from gpufence.local.manifests.templates import find_namespaces, find_templates, shown
from gpufence.local.manifests.yaml_writing import write_yaml
from gpufence.webhook.defaults import read_defaults
from gpufence.webhook.mutation import Settings, mutate_pod
from gpufence.webhook.translation.translator import Translator

_READ_AS_TEXT = frozenset(
    (*names.REQUEST_ANNOTATIONS, names.DEFAULT_MEMORY, names.ADOPT, names.ENABLED)
).union(*(tool.metadata_keys for tool in Translator().tools))


def mutate_documents(
    documents: Sequence[Document], settings: Settings, namespace: str, overrides: Mapping[str, str]
) -> list[str]:
    """Change each pod in place, and return the warnings. The first refusal is raised.

    `namespace` is for objects that name none. `overrides` are annotations for every namespace.
    """
    warnings, namespaces = [], {}
    for document in documents:
        for name, found in find_namespaces(document.data):
            with about(where := shown(f"Namespace/{name}")):
                warnings += [f"{where}: {each}" for each in quote_annotations(found)]
            namespaces[name] = found["metadata"]
    for document in documents:
        for template in find_templates(document.data):
            name = template.namespace or namespace
            assumed = {"name": name, "labels": {names.ENABLED: "true"}}
            with about(str(template)):
                noted = _admit(template.pod, settings, namespaces.get(name, assumed), overrides)
            warnings += [f"{template}: {warning}" for warning in noted]
    return warnings


def _admit(
    pod: dict[str, Any], settings: Settings, namespace: dict[str, Any], overrides: Mapping[str, str]
) -> list[str]:
    """`namespace` is its metadata."""
    warnings = quote_annotations(pod)
    annotations = {**(namespace.get("annotations") or {}), **overrides}
    defaults = read_defaults({"metadata": namespace | {"annotations": annotations}})
    mutation = mutate_pod(pod, settings, defaults)
    jsonpatch.apply_patch(pod, mutation.patch, in_place=True)
    if (namespace.get("labels") or {}).get(names.ENABLED) != "true" and read_request(pod):
        warnings.append(f'its Namespace needs the label {names.ENABLED}: "true" for this to hold')
    return warnings + mutation.warnings


def quote_annotations(resource: dict[str, Any]) -> list[str]:
    """Make strings of annotations and labels that we read, written like `gpufence.io/gpus: 2`."""
    metadata, warnings = mapping(resource.get("metadata"), "metadata"), []
    for kind in ("annotation", "label"):
        entries = mapping(metadata.get(f"{kind}s"), f"metadata.{kind}s")
        for name, value in entries.items():
            if name in _READ_AS_TEXT and isinstance(value, int | float):
                entries[name] = text = json.dumps(value)
                warnings.append(f'{kind} {name} needs quotes for kubectl: write "{text}"')
    return warnings


def as_yaml(documents: Sequence[Document]) -> str:
    return write_yaml((document.data, document.written) for document in documents)


def as_json(documents: Sequence[Document]) -> str:
    """Several documents become one List, as in kubectl's output."""
    items = [document.data for document in documents]
    whole = items[0] if len(items) == 1 else {"apiVersion": "v1", "kind": "List", "items": items}
    return json.dumps(whole, indent=2, ensure_ascii=False) + "\n"
