"""The webhook's requests per second, as a ratio of a bare aiohttp TLS echo of the same body.

Both are processes of their own on uvloop, and take turns under one client. It needs no cluster.
"""

import asyncio
import contextlib
import json
import socket
import ssl
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import uvloop
from aiohttp import web

from gpufence.core import names
from gpufence.webhook.certificates import issue
from gpufence.webhook.review import review_of
from gpufence.webhook.server import PATH

TARGET = 0.25
HOST = "127.0.0.1"
CONNECTIONS = 16
ROUNDS = 15
REQUESTS_PER_ROUND = 2000


@dataclass(frozen=True)
class Server:
    pid: int
    port: int
    trust: ssl.SSLContext

    def cpu_seconds(self) -> float:
        return int(Path(f"/proc/{self.pid}/schedstat").read_text().split()[0]) / 1e9


@dataclass(frozen=True)
class Round:
    rate: float
    cpu_seconds: float  # The server's, for one request. Other load disturbs it less than the rate.


def main() -> None:
    sizes = range(1025, 1025 + REQUESTS_PER_ROUND)
    distinct = [_review({names.MEMORY: f"{size}Mi"}) for size in sizes]
    hami = [_review({names.NVIDIA_GPU: "1", "nvidia.com/gpumem": str(size)}) for size in sizes]
    patched = b'"patchType":"JSONPatch"'
    with _servers() as (bare, ours):
        loads = [
            (bare, distinct, b'"AdmissionReview"'),
            (ours, distinct, patched),
            (ours, hami, patched),
        ]
        rounds = [[uvloop.run(_load(*load)) for load in loads] for _ in range(ROUNDS)]
    echoed, fresh, translated = zip(*rounds, strict=True)

    print(
        f"Admission: {len(distinct[0]):,}-byte reviews, {CONNECTIONS} connections, {ROUNDS} rounds"
    )
    print(f"{'':30} requests/s  CPU µs each  ratio  ratio by CPU")
    _report("bare TLS echo", echoed, echoed)
    ratio = _report("webhook, every request new", fresh, echoed)
    _report("every request new and HAMi's", translated, echoed)
    print(
        f"The target of {TARGET} for our own requests is {'met' if ratio >= TARGET else 'MISSED'}."
    )


def _report(name: str, rounds: Sequence[Round], echoed: Sequence[Round]) -> float:
    pairs = list(zip(rounds, echoed, strict=True))
    rate = median(each.rate for each in rounds)
    cost = median(each.cpu_seconds for each in rounds) * 1e6
    ratio = median(each.rate / bare.rate for each, bare in pairs)
    by_cpu = median(bare.cpu_seconds / each.cpu_seconds for each, bare in pairs)
    print(f"{name:30} {rate:10,.0f} {cost:12.0f} {ratio:6.2f} {by_cpu:13.2f}")
    return ratio


@contextlib.contextmanager
def _servers() -> Iterator[tuple[Server, Server]]:
    certificate = issue([HOST])
    trust = ssl.create_default_context(cadata=certificate.ca)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "tls.crt").write_text(certificate.chain)
        Path(folder, "tls.key").write_text(certificate.key)
        gpufence = str(Path(sys.executable).with_name("gpufence"))
        options = f"--address={HOST} --probe-port=0 --log-level=warning --tls-dir".split()
        echo_code = "import sys, bench.cluster.admission as a; a.echo(*sys.argv[1:])"
        with (
            _server(trust, sys.executable, "-c", echo_code, folder) as bare,
            _server(trust, gpufence, "webhook", *options, folder, "--port") as ours,
        ):
            yield bare, ours


def echo(folder: str, port: str) -> None:
    async def handle(request: web.Request) -> web.Response:
        return web.Response(body=await request.read(), content_type="application/json")

    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(f"{folder}/tls.crt", f"{folder}/tls.key")
    app = web.Application()
    app.router.add_post(PATH, handle)
    quiet: dict[str, Any] = {"access_log": None, "print": None}
    web.run_app(
        app, host=HOST, port=int(port), ssl_context=tls, loop=uvloop.new_event_loop(), **quiet
    )


@contextlib.contextmanager
def _server(trust: ssl.SSLContext, *command: str) -> Iterator[Server]:
    """Run `command PORT`, and yield once it listens."""
    with socket.create_server((HOST, 0)) as free:
        port = free.getsockname()[1]
    with subprocess.Popen([*command, str(port)]) as process:
        try:
            while not _listens(port):
                if process.poll() is not None:
                    raise SystemExit(f"{command[0]} exited with {process.returncode}")
                time.sleep(0.2)
            yield Server(process.pid, port, trust)
        finally:
            process.terminate()


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


async def _load(server: Server, bodies: list[bytes], expect: bytes) -> Round:
    """The client is bare streams, so that the server sets the pace. Every answer is checked."""
    head = f"POST {PATH} HTTP/1.1\r\nHost: {HOST}\r\nContent-Type: application/json\r\n"
    messages = iter([f"{head}Content-Length: {len(b)}\r\n\r\n".encode() + b for b in bodies])

    async def call(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer):
            for message in messages:
                writer.write(message)
                headers = await reader.readuntil(b"\r\n\r\n")
                length = headers.partition(b"Content-Length: ")[2].partition(b"\r")[0]
                answer = await reader.readexactly(int(length))
                if answer != expect and expect not in answer:
                    raise SystemExit(f"a wrong answer: {headers + answer!r}")

    streams = [
        await asyncio.open_connection(HOST, server.port, ssl=server.trust)
        for _ in range(CONNECTIONS)
    ]
    began, cpu_before = time.perf_counter(), server.cpu_seconds()
    await asyncio.gather(*(call(*stream) for stream in streams))
    seconds, cpu_seconds = time.perf_counter() - began, server.cpu_seconds() - cpu_before
    return Round(len(bodies) / seconds, cpu_seconds / len(bodies))


def _review(asked: dict[str, str]) -> bytes:
    return json.dumps(review_of(_deployment_pod(asked), "uid"), separators=(",", ":")).encode()


def _deployment_pod(asked: dict[str, str]) -> dict[str, Any]:
    """A model server and its log shipper, as the API server hands them to a webhook."""
    token = "kube-api-access-x7k2p"
    defaults = {
        "imagePullPolicy": "IfNotPresent",
        "terminationMessagePath": "/dev/termination-log",
        "terminationMessagePolicy": "File",
        "volumeMounts": [{"name": token, "readOnly": True, "mountPath": "/var/run/secrets"}],
    }
    amounts = {"cpu": "2", "memory": "8Gi", **asked}
    server = {
        "name": "server",
        "image": "example.com/model-server:1.4.2",
        "args": ["--model", "/models/small", "--port", "8000"],
        "env": [{"name": f"SETTING_{n}", "value": f"value-{n}"} for n in range(8)],
        "ports": [{"name": "http", "containerPort": 8000, "protocol": "TCP"}],
        "readinessProbe": {"httpGet": {"path": "/health", "port": "http", "scheme": "HTTP"}},
        "resources": {"limits": amounts, "requests": amounts},
    }
    shipper = {"name": "logs", "image": "example.com/log-shipper:2", "resources": {}}
    sources = [{"serviceAccountToken": {"path": "token"}}, {"configMap": {"name": "root-ca.crt"}}]
    spec = {
        "containers": [server | defaults, shipper | defaults],
        "volumes": [{"name": token, "projected": {"sources": sources, "defaultMode": 420}}],
        "tolerations": [
            {"key": f"node.kubernetes.io/{state}", "operator": "Exists", "effect": "NoExecute"}
            for state in ("not-ready", "unreachable")
        ],
        "restartPolicy": "Always",
        "dnsPolicy": "ClusterFirst",
        "serviceAccountName": "default",
        "schedulerName": "default-scheduler",
    }
    metadata = {
        "generateName": "server-6d5f7c9b8-",
        "namespace": "team-a",
        "labels": {"app": "server", "pod-template-hash": "6d5f7c9b8"},
        "ownerReferences": [{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "server"}],
    }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


if __name__ == "__main__":
    main()
