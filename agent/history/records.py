"""GpuUsage objects in the API. Each write is a compare-and-swap on a fresh copy."""

import contextlib
import logging
from collections.abc import Sequence

from gpufence.core.errors import GpufenceError
from gpufence.core.usage import GpuUsage, usage_name
from gpufence.core.usage_days import DAY
from gpufence.core.usage_format import decode_usage, encode_usage
from gpufence.core.usage_samples import Interval, Workload
from gpufence.kube.client import Client
from gpufence.kube.errors import ApiError, ConflictError, KubeError, NotFoundError
from gpufence.kube.resources import NODES, USAGES, Object

log = logging.getLogger(__name__)

_ATTEMPTS = 3
_OBJECTS_OWN_FAULT = (400, 413, 422)


async def fold_into(
    client: Client, namespace: str, workload: Workload, node: str, intervals: Sequence[Interval]
) -> None:
    if raw := await client.find(USAGES, usage_name(workload, node), namespace):
        before = decode_usage(raw)
        if (after := before.folded(intervals)) != before:
            await _replace(client, raw, after)
        return
    try:
        await client.create(
            USAGES, encode_usage(GpuUsage(namespace, workload, node).folded(intervals))
        )
    except ApiError as error:  # A namespace takes its history with it.
        reasons = [each.get("reason") for each in error.details.get("causes", ())]
        if error.details.get("kind") != "namespaces" and "NamespaceTerminating" not in reasons:
            raise


async def expire(client: Client, now: int, keep_days: int) -> None:
    """Of every node, since one that is gone has no agent to do it."""
    nodes: dict[str, bool] = {}
    async for page in client.pages(USAGES):
        for raw in page["items"]:
            name, namespace = raw["metadata"]["name"], raw["metadata"]["namespace"]
            try:
                for _ in range(_ATTEMPTS):
                    with contextlib.suppress(ConflictError):
                        await _expire_one(client, raw, now, keep_days, nodes)
                        break
                    raw = await client.get(USAGES, name, namespace)
            except NotFoundError:
                pass
            except GpufenceError as error:
                own_fault = isinstance(error, ApiError) and error.status in _OBJECTS_OWN_FAULT
                if isinstance(error, KubeError) and not own_fault:
                    raise
                log.warning("left alone", extra={"record": f"{namespace}/{name}", "error": error})


async def _expire_one(
    client: Client, raw: Object, now: int, keep_days: int, nodes: dict[str, bool]
) -> None:
    after = before = decode_usage(raw)
    if before.running and all(pod.time < now - DAY for pod in before.running):
        if before.node not in nodes:
            nodes[before.node] = bool(before.node and await client.find(NODES, before.node))
        if not nodes[before.node]:
            after = before.with_only_running(())
    after = after.expired(now, keep_days)
    if not after.days:
        metadata = raw["metadata"]
        options = {"preconditions": {"resourceVersion": metadata["resourceVersion"]}}
        path = USAGES.path(metadata["namespace"], metadata["name"])
        await client.transport.call("DELETE", path, body=options)
    elif after != before:
        await _replace(client, raw, after)


async def _replace(client: Client, raw: Object, usage: GpuUsage) -> None:
    # The server keeps managedFields when they are left out, and they nest as deep as any junk.
    metadata = {key: value for key, value in raw["metadata"].items() if key != "managedFields"}
    kept = {key: value for key, value in raw.items() if key != "evidence"}  # It may have expired.
    await client.replace(USAGES, kept | encode_usage(usage) | {"metadata": metadata})
