"""A `GpuUsage` as a Kubernetes object. It is read as untrusted, and unknown fields are ignored.

Writing clamps each figure, so that whatever a pod put in its ledger, the object can be read back.
"""

from collections.abc import Iterable, Iterator
from datetime import UTC, date, datetime
from typing import Any

from gpufence.core import stored
from gpufence.core.containers import Role
from gpufence.core.errors import UserError
from gpufence.core.evidence import NO_EVIDENCE, Evidence
from gpufence.core.raw import about, mapping, quoted, sequence, string
from gpufence.core.stored import as_text, text
from gpufence.core.usage import GpuUsage
from gpufence.core.usage_days import Day, Key
from gpufence.core.usage_samples import (
    AskingContainer,
    GpuSample,
    PodSample,
    Template,
    Totals,
    Workload,
)

API_VERSION = "gpufence.io/v1"
KIND = "GpuUsage"
PLURAL = "gpuusages"
VERSION = 1

MAX_ENTRIES = 4096  # In one list. The agent writes about half as many days at most.
MAX_NESTING = 32

# What lies in any other field, but for the metadata, is written back as it was read.
_REWRITTEN = frozenset(("metadata", "workload", "template", "pods", "days", "evidence"))
_MAX_FIGURE = (1 << 53) - 1  # What every reader of JSON holds exactly.

# Each table maps the stored names of whole numbers to their attributes, in the order of the fields.
_TOTALS = {
    "seconds": "seconds",
    "askedMiBSeconds": "asked",
    "usedMiBSeconds": "used",
    "overheadMiBSeconds": "overhead",
    "busyPercentSeconds": "busy",
    "busyKnownSeconds": "busy_known",
}
_REQUEST = {"quota": "quota", "gpus": "gpus"}
_REFUSALS = {"refusals": "refusals", "largestRefused": "largest_refused"}
_DAY = {
    "pods": "pods",
    "finished": "finished",
    "peak": "peak",
    "gpuPeak": "gpu_peak",
    "contextEstimate": "context_estimate",
    **_REFUSALS,
    "failed": "failed",
}
_EVIDENCE = {
    "observed": "observed",
    "succeeded": "succeeded",
    "restarts": "restarts",
    "recovered": "recovered",
    "largestPossible": "largest_possible",
    "afterLook": "after_look",
    "inOneGo": "in_one_go",
}
_GPU = {
    "index": "index",
    "quota": "quota",
    "used": "used",
    "peak": "peak",
    "overhead": "overhead",
    "contextEstimate": "context_estimate",
}


def encode_usage(usage: GpuUsage) -> dict[str, Any]:
    """With no owner reference and none of the workload's labels, so that nothing prunes it."""
    workload, template = usage.workload, usage.template
    return {
        "apiVersion": API_VERSION,
        "kind": KIND,
        "metadata": {"namespace": usage.namespace, "name": usage.name},
        "version": VERSION,
        "workload": {
            "apiVersion": as_text(workload.api_version),
            "kind": as_text(workload.kind),
            "name": as_text(workload.name),
        },
        "node": usage.node,
        "running": bool(usage.running),
        "lastDay": usage.days[-1].date.isoformat() if usage.days else "",
        "settled": _stamp(usage.settled),
        "template": {
            "created": _stamp(template.created),
            **_write(template, _REQUEST),
            "containers": [
                {"name": each.name, "role": each.role.value, "memory": each.memory}
                for each in template.containers
            ],
            "labels": dict(template.labels),
        },
        "pods": [_encode_pod(pod) for pod in usage.pods],
        "days": [
            {
                "date": day.date.isoformat(),
                **_write(day, _REQUEST),
                **_write(day.totals, _TOTALS),
                **_write(day, _DAY),
            }
            for day in usage.days
        ],
        **_encode_evidence(usage.pods, usage.days),
    }


def decode_usage(raw: object, since: date = date.min) -> GpuUsage:
    """Days before `since` are passed over. Never write such a part back."""
    document = mapping(raw, "the object")
    stored.check_version(document.get("version"), VERSION)
    _check_nesting([value for key, value in document.items() if key not in _REWRITTEN])
    workload = decode_workload(document)
    with about("template"):
        template = _decode_template(mapping(document.get("template"), "it"))
    with about("evidence"):
        evidence = mapping(document.get("evidence"), "it")
        of_days = {key: _decode_evidence(each) for key, each in _keyed_days(evidence, since)}
        of_pods = {text(it, "uid"): _decode_evidence(it) for it in _entries(evidence, "pods")}
    with about("days"):
        days = [
            _decode_day(key, each, of_days.get(key, NO_EVIDENCE))
            for key, each in _keyed_days(document, since)
        ]
    with about("pods"):
        pods = tuple(_decode_pod(each, of_pods) for each in _entries(document, "pods"))
    return GpuUsage(
        text(mapping(document.get("metadata"), "metadata"), "namespace"),
        workload,
        text(document, "node"),
        template,
        tuple(sorted(days, key=lambda day: day.key)),
        pods,
        _time(document, "settled"),
    )


def decode_workload(document: dict[str, Any]) -> Workload:
    owner = mapping(document.get("workload"), "workload")
    with about("workload"):
        workload = Workload(text(owner, "apiVersion"), text(owner, "kind"), text(owner, "name"))
        if not workload.kind or not workload.name:
            raise UserError("it has no kind or no name.")
    return workload


def _encode_pod(pod: PodSample) -> dict[str, Any]:
    return {
        "uid": pod.uid,
        "name": as_text(pod.name),
        "time": _stamp(pod.time),
        "enforcement": pod.enforcement,
        "finished": pod.finished,
        "failed": pod.failed,
        **_write(pod, _REFUSALS),
        "gpus": [
            {"uuid": as_text(gpu.uuid), **_write(gpu, _GPU)}
            | ({} if gpu.utilization is None else {"utilization": _clamp(gpu.utilization)})
            for gpu in pod.gpus
        ],
    }


def _decode_pod(entry: dict[str, Any], evidence: dict[str, Evidence]) -> PodSample:
    gpus = []
    for gpu in stored.gpu_entries(entry):
        index, quota, used, peak, overhead, estimate = _read(gpu, _GPU)
        busy = None if gpu.get("utilization") is None else _figure(gpu, "utilization")
        gpus.append(GpuSample(gpu["uuid"], index, quota, used, peak, overhead, estimate, busy))
    refusals, largest_refused = _read(entry, _REFUSALS)
    return PodSample(
        text(entry, "uid"),
        text(entry, "name"),
        _time(entry, "time"),
        tuple(gpus),
        text(entry, "enforcement"),
        refusals,
        largest_refused,
        entry.get("finished") is True,
        entry.get("failed") is True,
        evidence.get(text(entry, "uid"), NO_EVIDENCE),
    )


def _decode_template(entry: dict[str, Any]) -> Template:
    containers = []
    for each in _entries(entry, "containers"):
        try:
            role = Role(each.get("role"))
        except ValueError:
            raise UserError(f"a container's role is {quoted(each.get('role'))}.") from None
        containers.append(AskingContainer(text(each, "name"), role, _figure(each, "memory")))
    labels = mapping(entry.get("labels"), "labels")
    quota, gpus = _read(entry, _REQUEST)
    return Template(
        _time(entry, "created"),
        quota,
        gpus,
        tuple(containers),
        {key: string(value, "a label") for key, value in labels.items()},
    )


def _decode_day(key: Key, entry: dict[str, Any], evidence: Evidence) -> Day:
    figures: dict[str, Any] = dict(zip(_DAY.values(), _read(entry, _DAY), strict=True))
    return Day(*key, Totals(*_read(entry, _TOTALS)), **figures, evidence=evidence)


def _keyed_days(entry: dict[str, Any], since: date) -> Iterator[tuple[Key, dict[str, Any]]]:
    for each in _entries(entry, "days"):
        if (when := _date(each)) >= since:
            quota, gpus = _read(each, _REQUEST)
            yield (when, quota, gpus), each


def _encode_evidence(pods: Iterable[PodSample], days: Iterable[Day]) -> dict[str, Any]:
    """Apart from `pods` and `days`, where the first release's agent would drop it in a rollback."""
    lists = {
        "pods": [
            {"uid": pod.uid, **figures}
            for pod in pods
            if (figures := _write(pod.evidence, _EVIDENCE))
        ],
        "days": [
            {"date": day.date.isoformat(), **_write(day, _REQUEST), **figures}
            for day in days
            if (figures := _write(day.evidence, _EVIDENCE))
        ],
    }
    return {"evidence": lists} if any(lists.values()) else {}


def _decode_evidence(entry: dict[str, Any]) -> Evidence:
    return Evidence(*_read(entry, _EVIDENCE))


def _write(source: object, table: dict[str, str]) -> dict[str, int]:
    """Zeros are left out."""
    figures = {key: _clamp(getattr(source, attribute)) for key, attribute in table.items()}
    return {key: figure for key, figure in figures.items() if figure}


def _read(entry: dict[str, Any], table: dict[str, str]) -> list[int]:
    return [stored.number(entry, key, 0, _MAX_FIGURE) for key in table]


def _clamp(figure: int) -> int:
    return max(0, min(figure, _MAX_FIGURE))


def _figure(entry: dict[str, Any], key: str) -> int:
    return stored.number(entry, key, 0, _MAX_FIGURE)


def _entries(entry: dict[str, Any], key: str) -> list[dict[str, Any]]:
    entries = sequence(entry.get(key), key)
    if len(entries) > MAX_ENTRIES:
        raise UserError(f"{key} has over {MAX_ENTRIES} entries.")
    return [mapping(each, "an entry") for each in entries]


def _check_nesting(values: list[object]) -> None:
    for _ in range(MAX_NESTING + 1):
        nests = [each for each in values if isinstance(each, dict | list)]
        if not nests:
            return
        values = [
            it for each in nests for it in (each.values() if isinstance(each, dict) else each)
        ]
    raise UserError(f"it is nested over {MAX_NESTING} deep.")


def _stamp(time: int) -> str:
    return datetime.fromtimestamp(time, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def _time(entry: dict[str, Any], key: str) -> int:
    try:
        time = datetime.fromisoformat(text(entry, key))
        if time.tzinfo and 1970 <= time.astimezone(UTC).year < 9999:
            return int(time.timestamp())
    except (ValueError, OverflowError):
        pass
    raise UserError(f"{key} is {quoted(entry.get(key))}, not a time like 2026-01-31T12:00:00Z.")


def _date(entry: dict[str, Any]) -> date:
    try:
        return date.fromisoformat(string(entry.get("date"), "date"))
    except ValueError:
        raise UserError(f"date is {quoted(entry.get('date'))}, not like 2026-01-31.") from None
