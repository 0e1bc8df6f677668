"""Derives the GpuUsage schema from the forms that the agent writes. Run it to update the chart."""

import msgspec
import yaml

from gpufence.core.usage_format import StoredUsage
from toolchain.zig import ROOT

FILE = ROOT / "deploy/chart/files/gpuusage-schema.yaml"
HEADING = "# Generated from core/usage_format.py by: python -m tests.chart.usage_schema\n"


def structural(schema, definitions):
    """In the subset of JSON Schema that a CustomResourceDefinition allows."""
    if "$ref" in schema:
        return structural(definitions[schema["$ref"].rpartition("/")[2]], definitions)
    if "anyOf" in schema:  # With null, which is never written.
        [only] = (each for each in schema["anyOf"] if each.get("type") != "null")
        return structural(only, definitions)
    # A default would be written into every record, and a later version may lack any field.
    kept = {key: it for key, it in schema.items() if key not in ("default", "required", "title")}
    if "enum" in kept:
        kept["type"] = "string"
    if "items" in kept:
        kept["items"] = structural(kept["items"], definitions)
    if "properties" in kept:
        # So that a rolled-back chart prunes nothing of a later release's.
        kept["x-kubernetes-preserve-unknown-fields"] = True
        properties = kept.pop("properties").items()
        kept["properties"] = {name: structural(each, definitions) for name, each in properties}
    return kept


def schema_text():
    whole = msgspec.json.schema(StoredUsage)
    schema = structural(whole, whole["$defs"]) | {"required": ["version"]}
    return HEADING + yaml.safe_dump(schema, sort_keys=False, default_flow_style=None, width=100)


if __name__ == "__main__":
    FILE.write_text(schema_text())
