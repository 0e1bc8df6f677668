"""Documents to YAML text. A value that has not changed is spelt as it was in the input."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

import yaml

from gpufence.local.manifests.scalars import Scalar, meaning

_NEVER_FOLD = 1 << 30


def write_yaml(documents: Iterable[tuple[Any, Any]]) -> str:
    """Takes pairs of JSON data and the tree that it was first read as."""
    events: list[yaml.Event] = [yaml.StreamStartEvent()]
    for data, written in documents:
        events += [yaml.DocumentStartEvent(), *_events(data, written), yaml.DocumentEndEvent()]
    events.append(yaml.StreamEndEvent())
    text: str = yaml.emit(events, Dumper=yaml.CSafeDumper, width=_NEVER_FOLD, allow_unicode=True)
    return text


def _events(data: Any, written: Any) -> Iterator[yaml.Event]:
    if isinstance(data, dict):
        before = written if isinstance(written, dict) else {}
        keys = {key: key for key in before}
        yield yaml.MappingStartEvent(None, None, True, flow_style=False)
        for key, value in data.items():
            old_key = keys.get(key)
            yield _event(old_key if isinstance(old_key, Scalar) else _spell(key))
            yield from _events(value, before.get(key))
        yield yaml.MappingEndEvent()
    elif isinstance(data, list):
        olds = iter(written if isinstance(written, list) else ())
        yield yaml.SequenceStartEvent(None, None, True, flow_style=False)
        for item in data:
            yield from _events(item, next(olds, None))
        yield yaml.SequenceEndEvent()
    elif isinstance(written, Scalar) and repr(written.value) == repr(data):  # 1 is not True.
        yield _event(written)
    else:
        yield _event(_spell(data))


def _spell(value: Any) -> Scalar:
    if not isinstance(value, str):
        return Scalar(json.dumps(value), "")
    if "\n" in value:
        return Scalar(value, "|")
    # Readers disagree about which texts are numbers or dates, so quote whatever might be one.
    plain = meaning(value) is value and value[0] not in "+-.0123456789<="
    return Scalar(value, "" if plain or _is_quantity(value) else '"')


def _is_quantity(text: str) -> bool:
    return text[:-2].isdecimal() and text.endswith(("Mi", "Gi", "Ti"))


def _event(scalar: Scalar) -> yaml.Event:
    return yaml.ScalarEvent(None, None, (True, True), str(scalar), style=scalar.style or None)
