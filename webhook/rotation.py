"""Keeps the Secret, the webhook configuration's `caBundle` and this replica in agreement.

Every replica runs this, and none leads: each write names the resourceVersion that it read.
"""

import asyncio
import logging
import time
from contextlib import suppress

from gpufence.core.errors import GpufenceError
from gpufence.kube.client import Client
from gpufence.kube.errors import ConflictError
from gpufence.kube.mirror import Mirror
from gpufence.kube.resources import MUTATING_WEBHOOKS, SECRETS, Object
from gpufence.service.lifecycle import run_together
from gpufence.webhook.certificates import issue
from gpufence.webhook.keyring import Keyring
from gpufence.webhook.tls import Tls

log = logging.getLogger(__name__)

_RETRY_SECONDS = 2


class Rotation:
    """`name` is shared by the Secret, the Service and the MutatingWebhookConfiguration."""

    def __init__(
        self, client: Client, name: str, namespace: str, tls: Tls, settle_seconds: float = 120
    ) -> None:
        self._client = client
        self._name = name
        self._namespace = namespace
        self._host = f"{name}.{namespace}.svc"
        self._tls = tls
        self._settle_seconds = settle_seconds
        self._changed = asyncio.Event()
        self._keyring: Keyring | None = None
        self._published_since: float | None = None

    async def run(self) -> None:
        alarms = (
            Mirror(
                self._client,
                resource,
                namespace,
                fields=f"metadata.name={self._name}",
                read=dict,
                on_change=lambda old, new: self._changed.set(),
            )
            for resource, namespace in ((SECRETS, self._namespace), (MUTATING_WEBHOOKS, None))
        )
        await run_together(self._keep_reconciling(), *(alarm.run() for alarm in alarms))

    async def _keep_reconciling(self) -> None:
        while True:
            self._changed.clear()
            pause = self._settle_seconds / 4
            try:
                await self._reconcile()
            except ConflictError:
                continue  # Another replica got there first.
            except GpufenceError as error:
                log.warning("cannot keep the certificate current", extra={"error": error})
                pause = min(pause, _RETRY_SECONDS)
            with suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await self._changed.wait()

    async def _reconcile(self) -> None:
        # In this order, and fresh: then a bundle can never overwrite that of a newer keyring.
        configuration = await self._client.find(MUTATING_WEBHOOKS, self._name)
        secret = await self._client.get(SECRETS, self._name, self._namespace)

        stored = Keyring.from_secret_data(secret.get("data") or {})
        if not (stored and stored == self._keyring and _trusts(configuration, stored)):
            self._published_since = None
        keyring = stored.step(self._host, settled=self._settled()) if stored else self._refill()
        if keyring != stored:
            await self._client.replace(SECRETS, {**secret, "data": keyring.to_secret_data()})
            self._published_since = None
        self._keyring = keyring

        try:
            if configuration and not _trusts(configuration, keyring):
                await self._publish(configuration, keyring)
        finally:
            self._tls.use(keyring.serving)
        if configuration and self._published_since is None:
            self._published_since = time.monotonic()

    def _settled(self) -> bool:
        since = self._published_since
        return since is not None and time.monotonic() - since >= self._settle_seconds

    def _refill(self) -> Keyring:
        """A first start, or the Secret was emptied: then rotate away from what is in use."""
        if self._keyring:
            return self._keyring.announce(self._host)
        return Keyring(issue([self._host]))

    async def _publish(self, configuration: Object, keyring: Keyring) -> None:
        for hook in configuration["webhooks"]:
            hook["clientConfig"]["caBundle"] = keyring.bundle
        await self._client.replace(MUTATING_WEBHOOKS, configuration)
        log.info("published the CA bundle", extra={"configuration": self._name})


def _trusts(configuration: Object | None, keyring: Keyring) -> bool:
    return configuration is not None and all(
        hook["clientConfig"].get("caBundle") == keyring.bundle
        for hook in configuration.get("webhooks") or ()
    )
