"""Does a replica of the scheduler lead?"""

import asyncio

from gpufence.doctor.findings import Finding, any_failed, failed, ok
from gpufence.doctor.release import Release, look_into, why_unready
from gpufence.kube.client import Client
from gpufence.kube.resources import LEASES, Object

_LEASE = "gpufence-scheduler"
_POLL_SECONDS = 0.5
_LONGEST_WAIT_SECONDS = 30


async def check_scheduler(client: Client, release: Release) -> list[Finding]:
    pods = await release.pods(client, "scheduler")
    replicas = release.judge_replicas(pods, "scheduler")
    if any_failed(replicas):
        return replicas
    return [*replicas, await _judge_leader(client, release, pods)]


async def _judge_leader(client: Client, release: Release, pods: list[Object]) -> Finding:
    holder = await _live_holder(client, release.namespace)
    if not holder:
        logs = release.kubectl("logs -c kube-scheduler", "scheduler")
        return failed(f"no replica renews the Lease {_LEASE}", f"See why: {logs}")
    name = holder.rpartition("_")[0]  # kube-scheduler calls itself HOSTNAME_UUID.
    leader = next((pod for pod in pods if pod["metadata"]["name"] == name), None)
    if leader is None:
        return failed(
            f"the Lease {_LEASE} is held by {holder}, which is not one of its pods",
            "If an upgrade is under way, wait. Otherwise stop that scheduler.",
        )
    if why_unready(leader):
        return failed(f"{name} leads, but is not ready to place pods", look_into(leader))
    return ok(f"{name} leads")


async def _live_holder(client: Client, namespace: str) -> str | None:
    """Waits to see a renewal, because this machine's clock may differ from the holder's."""
    first = await client.find(LEASES, _LEASE, namespace)
    if first is None:
        return None
    seconds = min(first["spec"].get("leaseDurationSeconds", 0), _LONGEST_WAIT_SECONDS)
    for _ in range(int(seconds / _POLL_SECONDS)):
        await asyncio.sleep(_POLL_SECONDS)
        spec = (await client.get(LEASES, _LEASE, namespace))["spec"]
        if spec.get("holderIdentity") and spec != first["spec"]:
            return str(spec["holderIdentity"])
    return None
