"""A write that changes nothing about a waiting pod but its resourceVersion.

Every Binding of ours names the version that it expects, so a bump voids any that is still on
its way. It also makes kube-scheduler try the pod again.
"""

import asyncio
import logging
import secrets

from gpufence.kube.client import Client
from gpufence.kube.errors import KubeError, NotFoundError
from gpufence.kube.resources import PODS, Object
from gpufence.scheduler.pods import Pod

log = logging.getLogger(__name__)

# Outside `gpufence.io/`, whose annotations are frozen.
ANNOTATION = "scheduler.gpufence.io/touched"
RETRY_SECONDS = 1

_WAKE_ATTEMPTS = 30


async def bump_version(client: Client, pod: Pod) -> Object | None:
    """What now has the pod's name, if anything does."""
    changes = {"metadata": {"annotations": {ANNOTATION: secrets.token_hex(4)}}}
    try:
        # Through `status`, which a scheduler may already write, and which webhooks leave alone.
        return await client.patch(
            PODS, pod.name, pod.namespace, changes=changes, subresource="status"
        )
    except NotFoundError:
        return None


async def wake(client: Client, pod: Pod) -> None:
    """Waits out a short outage. Failing that, kube-scheduler tries the pod within five minutes."""
    for _ in range(_WAKE_ATTEMPTS):
        try:
            await bump_version(client, pod)
            return
        except KubeError as error:
            log.warning("cannot wake a pod", extra={"pod": str(pod), "error": error})
            if error.is_about_the_object:
                return
        await asyncio.sleep(RETRY_SECONDS)
