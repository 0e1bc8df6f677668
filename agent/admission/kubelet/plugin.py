"""The device plugin: registers `gpufence.io/share` with the kubelet, and serves its calls.

A restarted kubelet kills some pods unless their plugin is back within about half a second. So
nothing here waits for the driver or the API, and the shares never change in number or health.

The agent and its standby each run one. Whichever holds the lock serves the kubelet.
"""

import asyncio
import contextlib
import fcntl
import logging
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import Any, NoReturn

import grpc
from prometheus_client import Counter

from gpufence.agent.admission.kubelet import device_plugin_pb2 as api
from gpufence.agent.admission.kubelet import device_plugin_pb2_grpc as services
from gpufence.agent.admission.kubelet.channels import channel_to, is_listening
from gpufence.core import names
from gpufence.core.errors import GpufenceError

log = logging.getLogger(__name__)

SHARES = 1024  # One for each asking container on the node.
SOCKET_NAME = "gpufence.sock"

_LOOK_SECONDS = 0.02
_RETRY_SECONDS = 0.1
_REGISTER_SECONDS = 15
_DRAIN_SECONDS = 20
# A pod fails if the plugin leaves just after it was bound, or between two of its containers.
_QUIET_SECONDS = 1

REGISTRATIONS = Counter("gpufence_agent_registrations", "Registrations with the kubelet.")

Context = grpc.aio.ServicerContext[Any, Any]
Allocate = Callable[[], Awaitable[api.ContainerAllocateResponse]]


class DevicePlugin:
    def __init__(
        self,
        kubelet_dir: Path,
        allocate: Allocate,
        on_registered: Callable[[], object] = REGISTRATIONS.inc,
    ) -> None:
        self.registered = asyncio.Event()
        self._kubelet = kubelet_dir / "device-plugins/kubelet.sock"
        self._socket = self._kubelet.with_name(SOCKET_NAME)
        self._allocate = allocate
        self._on_registered = on_registered

    async def run(self) -> None:
        """Serve one kubelet after another. When cancelled, finish the pod being admitted."""
        folder = await asyncio.to_thread(os.open, self._kubelet.parent, os.O_DIRECTORY)
        try:
            while not _try_lock(folder):
                self.registered.set()  # By the other.
                await asyncio.sleep(_RETRY_SECONDS)
            self.registered.clear()
            await self._serve_kubelets()
        finally:
            os.close(folder)

    async def _serve_kubelets(self) -> None:
        while True:
            log.info("waiting for the kubelet", extra={"socket": self._kubelet})
            # A kubelet deletes plugins' sockets before it listens, so ours must come after its.
            while not is_listening(self._kubelet):  # noqa: ASYNC110
                await asyncio.sleep(_LOOK_SECONDS)
            try:
                await self._serve_one_kubelet()
            except (grpc.aio.AioRpcError, TimeoutError) as error:
                cause = error.details() if isinstance(error, grpc.aio.AioRpcError) else "timed out"
                log.warning("could not register with the kubelet", extra={"error": cause})
                await asyncio.sleep(_RETRY_SECONDS)

    async def _serve_one_kubelet(self) -> None:
        session, server = Session(self._allocate), grpc.aio.server()
        services.add_DevicePluginServicer_to_server(session, server)
        self._socket.unlink(missing_ok=True)
        server.add_insecure_port(f"unix:{self._socket}")
        await server.start()
        try:
            async with asyncio.timeout(_REGISTER_SECONDS):
                await self._register()
                await session.watched.wait()
            self.registered.set()
            self._on_registered()
            log.info("registered with the kubelet")
            await session.lost.wait()
            log.warning("lost the kubelet")
        except asyncio.CancelledError:
            await session.drain()
            raise
        finally:
            self.registered.clear()
            session.leaving.set()
            await server.stop(grace=None)

    async def _register(self) -> None:
        request = api.RegisterRequest(
            version="v1beta1", endpoint=SOCKET_NAME, resource_name=names.SHARE
        )
        async with channel_to(self._kubelet) as channel:
            await services.RegistrationStub(channel).Register(request)


class Session(services.DevicePluginServicer):
    """The calls of one kubelet, from its start until it goes."""

    def __init__(self, allocate: Allocate) -> None:
        self.watched, self.lost, self.leaving = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self._allocate = allocate
        self._calls = 0
        self._quiet_since = 0.0

    async def GetDevicePluginOptions(
        self, request: api.Empty, context: Context
    ) -> api.DevicePluginOptions:
        return api.DevicePluginOptions()

    async def GetPreferredAllocation(self, request: object, context: Context) -> NoReturn:
        await context.abort(grpc.StatusCode.UNIMPLEMENTED, "one share is as good as another")

    async def ListAndWatch(
        self, request: api.Empty, context: Context
    ) -> AsyncIterator[api.ListAndWatchResponse]:
        def end(context: object) -> None:
            self.lost.set()
            self.watched.set()

        context.add_done_callback(end)  # type: ignore[arg-type]
        shares = [api.Device(ID=str(number), health="Healthy") for number in range(SHARES)]
        yield api.ListAndWatchResponse(devices=shares)
        self.watched.set()
        await self.leaving.wait()

    async def Allocate(
        self, request: api.AllocateRequest, context: Context
    ) -> api.AllocateResponse:
        self._calls += 1
        try:
            response = await self._allocate()
        except GpufenceError as error:
            await context.abort(grpc.StatusCode.FAILED_PRECONDITION, f"gpufence: {error}")
        finally:
            self._calls -= 1
            self._quiet_since = asyncio.get_running_loop().time()
        return api.AllocateResponse(
            container_responses=[response] * len(request.container_requests)
        )

    async def drain(self) -> None:
        now = asyncio.get_running_loop().time
        self._quiet_since = now()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_DRAIN_SECONDS):
                while self._calls or now() < self._quiet_since + _QUIET_SECONDS:  # noqa: ASYNC110
                    await asyncio.sleep(_LOOK_SECONDS)


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
