"""Pods bound per second on 1,000 nodes of 8 GPUs, as a ratio of the stock kube-scheduler's.

Each side in turn gets the same Nodes and the same waiting pods, and is timed from its first Binding
to its last, with its client's rate limit lifted. The stock scheduler counts GPU memory as one sum
a node. By default it samples 42 % of these nodes, and the chart's samples 10 %, so it also runs
with the chart's sample: that ratio is the cost of the extender alone.
"""

import itertools
import json
import os
import random
import statistics
import subprocess
import time
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import yaml

from gpufence.core import names
from gpufence.core.assignment import read_assignment
from gpufence.core.quantity import GIB
from tests.cluster import harness
from tests.scheduler import objects
from tests.scheduler.replica import replica, settings

NODES = 1000
GPUS = [24] * 8
PODS = 1000
ROUNDS = 3
SIDES = OURS, STOCK, SAME_SAMPLE = "gpufence", "stock", "stock with the same sample"

_UNLIMITED = {"qps": 10_000, "burst": 10_000}


def main() -> None:
    print(f"Scheduling: {PODS} pods of mixed sizes and policies, {NODES} nodes of {len(GPUS)} GPUs")
    rounds = []
    with harness.control_plane(programs=()) as cluster, cluster.network():
        cluster.api.session.close()  # Its connection went through the relay from outside.
        _create(cluster.api, (objects.node(f"node-{number:04}", *GPUS) for number in range(NODES)))
        for number in range(ROUNDS):
            print(f"  round {number + 1}")
            order = SIDES[number:] + SIDES[:number]
            rounds.append({side: pods_per_second(cluster, side) for side in order})
    for side in (STOCK, SAME_SAMPLE):
        ratio = statistics.median(each[OURS] / each[side] for each in rounds)
        target = " (at least 0.5, aiming for 0.9)" if side == STOCK else ""
        print(f"  median ratio to {side}: {ratio:.2f}{target}")


def pods_per_second(cluster: harness.Cluster, side: str) -> float:
    api, namespace, ours = cluster.api, cluster.namespace(), side == OURS
    path = f"/api/v1/namespaces/{namespace}/pods"
    _create(api, _pods(namespace, names.SCHEDULER_NAME if ours else "default-scheduler"))
    bindings = _bindings(api, path, api.get(path, limit="1")["metadata"]["resourceVersion"])
    processes: dict[str, int] = {}
    with ThreadPoolExecutor(1) as background:
        timing = background.submit(_time_all, bindings, processes)
        with _ours(cluster, namespace) if ours else _stock(cluster, namespace, side) as started:
            processes |= started
            seconds, cpu = timing.result()
    if ours:
        _check_assignments(api.items(path))
    api.delete(path, gracePeriodSeconds="0")
    rate = (PODS - 1) / seconds
    costs = ", ".join(f"{name} {spent * 1000 / PODS:.2f}" for name, spent in cpu.items())
    print(f"    {side}: {rate:.0f} pods/s; CPU ms a pod: {costs}", flush=True)
    return rate


def _pods(namespace: str, scheduler: str) -> Iterator[objects.Json]:
    rng = random.Random(0)
    for number in range(PODS):
        yield objects.pod(
            f"pod-{number}",
            f"{rng.randint(1024, 12288)}Mi",
            namespace=namespace,
            spec={"schedulerName": scheduler},
            policy=rng.choice(["spread", "binpack"]),
            gpus=rng.choice(["1", "1", "1", "2"]),
        )


def _create(api: harness.Api, resources: Iterable[objects.Json]) -> None:
    with ThreadPoolExecutor(4) as writers:
        list(writers.map(api.create, resources))


@contextmanager
def _ours(cluster: harness.Cluster, namespace: str) -> Iterator[dict[str, int]]:
    with replica(cluster, "bench", namespace, client_connection=_UNLIMITED) as started:
        yield {"kube-scheduler": started.kube_scheduler.pid, "extender": started.extender.pid}


@contextmanager
def _stock(cluster: harness.Cluster, namespace: str, side: str) -> Iterator[dict[str, int]]:
    ours = settings(namespace)
    kept = ["apiVersion", "kind", "leaderElection"]
    kept += ["percentageOfNodesToScore"] if side == SAME_SAMPLE else []
    connection = {"kubeconfig": str(cluster.kubeconfig), **_UNLIMITED}
    file = cluster.folder / "stock.yaml"
    file.write_text(
        yaml.safe_dump({key: ours[key] for key in kept} | {"clientConnection": connection})
    )
    command = ("kube-scheduler", f"--config={file}", "--secure-port=0")
    with cluster.spawn(*command, stderr=subprocess.DEVNULL) as started:
        yield {"kube-scheduler": started.pid}


def _bindings(api: harness.Api, path: str, since: str) -> Iterator[bytes]:
    """One watch event for each pod bound, unparsed, to leave the CPU to what is measured."""
    while True:  # The API server ends a watch that falls behind.
        query = {"watch": "true", "fieldSelector": "spec.nodeName!=", "resourceVersion": since}
        last = b""
        with api.request("GET", path, params=query, stream=True) as watch:
            for last in watch.iter_lines(chunk_size=1 << 16):
                if not last.startswith(b'{"type":"ADDED"'):
                    raise RuntimeError(f"the watch failed: {last[:200]!r}")
                yield last
        if last:
            since = json.loads(last)["object"]["metadata"]["resourceVersion"]


def _time_all(bindings: Iterator[bytes], pids: dict[str, int]) -> tuple[float, dict[str, float]]:
    """The seconds from the first to the last, and each process's CPU seconds meanwhile."""
    next(bindings)
    began, before = time.monotonic(), {name: _cpu_seconds(pid) for name, pid in pids.items()}
    deque(itertools.islice(bindings, PODS - 1), maxlen=0)
    seconds = time.monotonic() - began
    return seconds, {name: _cpu_seconds(pids[name]) - spent for name, spent in before.items()}


def _cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def _check_assignments(pods: Iterable[objects.Json]) -> None:
    booked: Counter[str] = Counter()
    for pod in pods:
        if (assignment := read_assignment(pod)) is None:
            raise RuntimeError(f"{pod['metadata']['name']} was given no GPU")
        booked.update({portion.uuid: portion.request for portion in assignment.portions})
    if max(booked.values()) > max(GPUS) * GIB:
        raise RuntimeError(f"{booked.most_common(1)[0][0]} is overbooked")
