"""One scheduler pod, as two processes on a test cluster's network: kube-scheduler and ours."""

import socket
import ssl
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx2
import requests
import yaml

from gpufence.scheduler.key import make_key
from tests.cluster.harness import Cluster, wait_for

CONFIGURATION = Path(__file__).parents[2] / "deploy/chart/files/kube-scheduler.yaml"
LEASE = "gpufence-scheduler"

_NAMESPACE = "{{ .Release.Namespace }}"


def settings(namespace: str) -> dict[str, Any]:
    return dict(yaml.safe_load(CONFIGURATION.read_text().replace(_NAMESPACE, namespace)))


def as_holder_of(key: Path, trusting: Path | None = None) -> dict[str, Any]:
    """The settings of a client that calls the verbs as kube-scheduler does."""
    tls = ssl.create_default_context(cafile=trusting or key)
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
    tls.load_cert_chain(key)
    return {"http2": True, "verify": tls, "trust_env": False, "timeout": 120}


@dataclass
class Replica:
    cluster: Cluster
    name: str
    port: int
    probe_port: int
    key: Path
    extender: subprocess.Popen[bytes]
    kube_scheduler: subprocess.Popen[bytes]

    def call(self, verb: str, arguments: dict[str, Any]) -> Any:
        with self.cluster.network(), httpx2.Client(**as_holder_of(self.key)) as client:
            return client.post(f"https://127.0.0.1:{self.port}/{verb}", json=arguments).json()

    def is_ready(self) -> bool:
        return self._probe("readyz").ok

    def leads(self) -> bool:
        return "\ngpufence_scheduler_leading 1" in self._probe("metrics").text

    def _probe(self, path: str) -> requests.Response:
        with self.cluster.network(), requests.Session() as session:
            session.trust_env = False
            return session.get(f"http://127.0.0.1:{self.probe_port}/{path}", timeout=120)


@contextmanager
def replica(
    cluster: Cluster,
    name: str,
    namespace: str,
    *,
    extender_kubeconfig: Path | None = None,
    client_connection: dict[str, int] | None = None,
) -> Iterator[Replica]:
    """Runs the chart's own configuration, with another port and key, under the hostname `name`."""
    with cluster.network(), ExitStack() as sockets:
        free = [sockets.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(2)]
        port, probe_port = (each.getsockname()[1] for each in free)
    key, file = cluster.folder / f"{name}.pem", cluster.folder / f"{name}.yaml"
    make_key(key)
    chosen = settings(namespace)
    (entry,) = chosen["extenders"]
    entry["urlPrefix"] = entry["urlPrefix"].replace(":8888", f":{port}")
    entry["tlsConfig"] = dict.fromkeys(entry["tlsConfig"], str(key))
    chosen["clientConnection"] |= {"kubeconfig": str(cluster.kubeconfig)}
    chosen["clientConnection"] |= client_connection or {}
    file.write_text(yaml.safe_dump(chosen))

    named = ("unshare", "--uts", "sh", "-c", 'hostname "$0" && exec "$@"', name)
    ours = (
        *(str(Path(sys.executable).with_name("gpufence")), "scheduler", f"--key={key}"),
        *(f"--port={port}", f"--probe-port={probe_port}", f"--namespace={namespace}"),
        f"--kubeconfig={extender_kubeconfig or cluster.kubeconfig}",
    )
    stock = ("kube-scheduler", f"--config={file}", "--secure-port=0")
    log_path = cluster.folder / f"logs/{name}.log"
    with (
        log_path.open("a") as log,
        cluster.spawn(*named, *ours, stderr=log) as extender,
        cluster.spawn(*named, *stock, stderr=log) as kube_scheduler,
    ):
        started = Replica(cluster, name, port, probe_port, key, extender, kube_scheduler)
        wait_for(lambda: extender.poll() is not None or started.is_ready(), f"{name} to be ready")
        if extender.poll() is not None or kube_scheduler.poll() is not None:
            raise RuntimeError(f"{name} did not start:\n{log_path.read_text()[-4000:]}")
        yield started
