"""A second, small process that keeps the device plugin registered while the agent is away.

A restarted kubelet kills each pod that has a finished or waiting container with a share, unless a
plugin is registered at the moment when the API server first answers it. Until then it restarts no
container either, so an agent that dies in that time cannot come back by itself.

The standby decides nothing. It hands each pod on to the agent, which may be starting. It has no
metrics of its own, so it also tells the agent of each registration.
"""

import asyncio
import contextlib
import zlib
from pathlib import Path

import grpc

from gpufence.agent.admission.kubelet import device_plugin_pb2 as api
from gpufence.agent.admission.kubelet import device_plugin_pb2_grpc as services
from gpufence.agent.admission.kubelet.plugin import REGISTRATIONS, Allocate, DevicePlugin, Session
from gpufence.core.errors import UnavailableError
from gpufence.service.lifecycle import run_together

# Enough for an agent that is starting. Meanwhile the kubelet neither admits nor restarts anything.
AGENT_SECONDS = 10
_OPTIONS = (("grpc.max_reconnect_backoff_ms", 200), ("grpc.initial_reconnect_backoff_ms", 100))


async def run_standby(kubelet_dir: Path) -> None:
    has_failed_a_pod = asyncio.Event()
    unreported = asyncio.Semaphore(0)  # Registrations that the agent has yet to hear of.

    def channel() -> grpc.aio.Channel:
        return grpc.aio.insecure_channel(_address(kubelet_dir), _OPTIONS)

    async def ask_agent() -> api.ContainerAllocateResponse:
        request = api.AllocateRequest(container_requests=[api.ContainerAllocateRequest()])
        try:
            async with channel() as to_agent:
                await asyncio.wait_for(to_agent.channel_ready(), AGENT_SECONDS)
                reply = await services.DevicePluginStub(to_agent).Allocate(request)
        except TimeoutError:
            has_failed_a_pod.set()
            raise UnavailableError("the node's agent is not running", "See its log.") from None
        except grpc.aio.AioRpcError as error:
            raise UnavailableError(str(error.details()).removeprefix("gpufence: ")) from None
        return reply.container_responses[0]

    async def tell_of_registrations() -> None:
        while True:
            await unreported.acquire()
            with contextlib.suppress(grpc.aio.AioRpcError):  # The agent died, and its metrics too.
                async with channel() as to_agent:
                    register = services.RegistrationStub(to_agent).Register
                    await register(api.RegisterRequest(), wait_for_ready=True)

    async def serve_kubelets() -> None:
        plugin = DevicePlugin(kubelet_dir, ask_agent, unreported.release)
        while True:
            async with asyncio.TaskGroup() as group:
                serving = group.create_task(plugin.run())
                await has_failed_a_pod.wait()
                serving.cancel()  # The node then offers no shares, so no more pods are sent here.
            has_failed_a_pod.clear()
            async with channel() as to_agent:
                await to_agent.channel_ready()

    await run_together(serve_kubelets(), tell_of_registrations())


class _Registrations(services.RegistrationServicer):
    async def Register(self, request: api.RegisterRequest, context: object) -> api.Empty:
        REGISTRATIONS.inc()
        return api.Empty()


async def serve_standby(kubelet_dir: Path, allocate: Allocate) -> None:
    """The agent's end. When cancelled, it finishes the pod that is being admitted."""
    session, server = Session(allocate), grpc.aio.server()
    services.add_DevicePluginServicer_to_server(session, server)
    services.add_RegistrationServicer_to_server(_Registrations(), server)
    server.add_insecure_port(_address(kubelet_dir))
    await server.start()
    try:
        await session.leaving.wait()
    finally:
        await session.drain()
        await server.stop(grace=None)


def _address(kubelet_dir: Path) -> str:
    """It has no file, so only their pod can reach it, and no kubelet can clear it away."""
    return f"unix-abstract:gpufence-{zlib.crc32(bytes(kubelet_dir))}"
