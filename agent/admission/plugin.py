"""The device plugin: registers `gpufence.io/share` with the kubelet, and serves its calls.

A restarted kubelet kills some pods unless their plugin is back within about half a second. So
nothing here waits for the driver or the API, and the shares never change in number or health.
"""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import Any

import grpc
from prometheus_client import Counter

from gpufence.agent.admission import protocol
from gpufence.agent.admission.edits import ContainerEdits
from gpufence.agent.admission.kubelet import call_kubelet, is_listening
from gpufence.agent.admission.protocol import Message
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

_REGISTRATIONS = Counter("gpufence_agent_registrations", "Registrations with the kubelet.")

Context = grpc.aio.ServicerContext[Any, Any]


class DevicePlugin:
    def __init__(
        self, kubelet_dir: Path, allocate: Callable[[], Awaitable[ContainerEdits]]
    ) -> None:
        self.registered = asyncio.Event()
        self._kubelet = kubelet_dir / "device-plugins/kubelet.sock"
        self._socket = self._kubelet.with_name(SOCKET_NAME)
        self._allocate = allocate
        self._calls = 0
        self._quiet_since = 0.0

    async def run(self) -> None:
        """Serve one kubelet after another. When cancelled, finish the pod being admitted."""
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
        watched, lost, leaving = asyncio.Event(), asyncio.Event(), asyncio.Event()

        async def list_and_watch(request: Message, context: Context) -> AsyncIterator[Message]:
            context.add_done_callback(lambda _: lost.set())  # type: ignore[arg-type]
            shares = [{"ID": str(number), "health": "Healthy"} for number in range(SHARES)]
            yield protocol.ListAndWatchResponse(devices=shares)
            watched.set()
            await leaving.wait()

        server = grpc.aio.server(handlers=[self._handlers(list_and_watch)])
        self._socket.unlink(missing_ok=True)
        server.add_insecure_port(f"unix:{self._socket}")
        await server.start()
        try:
            async with asyncio.timeout(_REGISTER_SECONDS):
                await self._register()
                await _either(watched, lost)
            self.registered.set()
            _REGISTRATIONS.inc()
            log.info("registered with the kubelet")
            await lost.wait()
            log.warning("lost the kubelet")
        except asyncio.CancelledError:
            await self._drain()
            raise
        finally:
            self.registered.clear()
            leaving.set()
            await server.stop(grace=None)

    async def _register(self) -> None:
        request = protocol.RegisterRequest(
            version=protocol.VERSION, endpoint=SOCKET_NAME, resource_name=names.SHARE
        )
        await call_kubelet(self._kubelet, protocol.REGISTER, request)

    def _handlers(self, list_and_watch: Callable[..., Any]) -> grpc.GenericRpcHandler:
        async def options(request: Message, context: Context) -> Message:
            return protocol.Empty()

        unary, stream = grpc.unary_unary_rpc_method_handler, grpc.unary_stream_rpc_method_handler
        read_request = protocol.AllocateRequest.FromString
        methods: dict[str, Any] = {
            "GetDevicePluginOptions": unary(options, None, protocol.serialize),
            "ListAndWatch": stream(list_and_watch, None, protocol.serialize),
            "Allocate": unary(self._serve_allocate, read_request, protocol.serialize),
        }
        return grpc.method_handlers_generic_handler(protocol.PLUGIN_SERVICE, methods)

    async def _serve_allocate(self, request: Message, context: Context) -> Message:
        self._calls += 1
        try:
            answer = (await self._allocate()).as_response()
        except GpufenceError as error:
            await context.abort(grpc.StatusCode.FAILED_PRECONDITION, f"gpufence: {error}")
        finally:
            self._calls -= 1
            self._quiet_since = asyncio.get_running_loop().time()
        return protocol.AllocateResponse(
            container_responses=[answer for _ in request.container_requests]
        )

    async def _drain(self) -> None:
        now = asyncio.get_running_loop().time
        self._quiet_since = now()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_DRAIN_SECONDS):
                while self._calls or now() < self._quiet_since + _QUIET_SECONDS:  # noqa: ASYNC110
                    await asyncio.sleep(_LOOK_SECONDS)


async def _either(*events: asyncio.Event) -> None:
    waits = [asyncio.create_task(event.wait()) for event in events]
    try:
        await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for wait in waits:
            wait.cancel()
