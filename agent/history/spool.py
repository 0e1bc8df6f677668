"""The backlogs on the node's disk, so that a restart during an API outage loses nothing."""

import logging
from collections.abc import Iterable
from dataclasses import fields
from pathlib import Path
from typing import Any

import orjson

from gpufence.agent.history.backlog import Backlog
from gpufence.agent.pods import Owner, Subject
from gpufence.core import stored
from gpufence.core.errors import NewerFormatError, UserError
from gpufence.core.raw import mapping, sequence
from gpufence.core.usage import GpuUsage
from gpufence.core.usage_format import decode_usage, encode_usage
from gpufence.core.usage_samples import Interval, Totals

log = logging.getLogger(__name__)

VERSION = 1

_LARGEST_FIGURE = 1 << 62


def encode_backlogs(backlogs: Iterable[Backlog]) -> bytes:
    return orjson.dumps({"version": VERSION, "backlogs": [_encode(each) for each in backlogs]})


def load_backlogs(path: Path) -> list[Backlog]:
    """Damage costs only what it hit. A later release's file is set aside, for its return."""
    try:
        try:
            document = mapping(orjson.loads(path.read_bytes()), "the file")
            stored.check_version(document.get("version"), VERSION)
        except NewerFormatError as error:
            aside = path.replace(path.with_suffix(".newer.json"))
            log.warning("unwritten history is set aside", extra={"file": aside, "error": error})
            return []
        entries = sequence(document.get("backlogs"), "backlogs")
    except FileNotFoundError:
        return []
    except (OSError, ValueError, UserError) as error:
        log.warning("unwritten history is lost", extra={"file": path, "error": error})
        return []
    backlogs = []
    for entry in entries:
        try:
            backlogs.append(_decode(mapping(entry, "a backlog")))
        except (ValueError, UserError) as error:
            log.warning("a pod's unwritten history is lost", extra={"file": path, "error": error})
    return backlogs


def _encode(backlog: Backlog) -> dict[str, Any]:
    """A GpuUsage carries the workload, the template and each interval's last sample."""
    subject, intervals = backlog.subject, [*backlog.sealed, backlog.growing]
    owner = Owner(backlog.workload) if backlog.workload else subject.owner
    samples = tuple(each.last for each in intervals)
    usage = GpuUsage(subject.namespace, owner.workload, "", subject.template, pods=samples)
    return {
        "usage": encode_usage(usage),
        "ownerUid": owner.uid,
        "intervals": [{"start": each.start, "totals": each.totals} for each in intervals],
    }


def _decode(entry: dict[str, Any]) -> Backlog:
    usage = decode_usage(entry.get("usage"))
    intervals = []
    for raw, sample in zip(sequence(entry.get("intervals"), "intervals"), usage.pods, strict=True):
        each = mapping(raw, "an interval")
        totals = mapping(each.get("totals"), "totals")
        figures = (stored.number(totals, key.name, 0, _LARGEST_FIGURE) for key in fields(Totals))
        start = stored.number(each, "start", 0, sample.time)
        intervals.append(Interval(usage.template, start, sample, Totals(*figures)))
    *sealed, growing = intervals
    owner = Owner(usage.workload, stored.text(entry, "ownerUid"))
    subject = Subject(growing.last.uid, growing.last.name, usage.namespace, owner, usage.template)
    return Backlog(subject, growing, sealed, None if owner.uid else owner.workload)
