"""Gathers the evidence while a run lasts, and checks it each time that it changes."""

import contextlib
import json
import re
import threading
import time
from collections.abc import Callable
from pathlib import Path

import requests

from gpufence.core import names
from gpufence.core.assignment import has_finished, read_assignment
from gpufence.core.quantity import MIB
from gpufence.core.usage_format import decode_usage
from gpufence.kube.resources import CLAIMS, USAGES
from tests.cluster.harness.api import ApiError, Json
from tests.cluster.harness.installation import NAMESPACE, Installation
from tests.cluster.harness.team import gpus_of, holdings, pod_of
from tests.faults import promises
from tests.faults.evidence import Evidence, Pod
from tests.faults.files import passing_files
from tests.faults.logs import KubeletLog, Line, Logs

OUTAGE = (ApiError, requests.RequestException)
HEADROOM = 256  # The chart's default.

_KILLED = 137
_AFTER_A_POWER_CUT = "Unknown"
_RESERVATIONS = re.compile(r"^gpufence_scheduler_reservations (\S+)$", re.M)
_STATUS_SECONDS = 10


class Witness:
    """Hold `lock` to read the evidence. Each `look` raises a BrokenPromiseError if it finds one."""

    def __init__(self, installation: Installation, namespace: str) -> None:
        self._installation = installation
        self._api = installation.api
        self._namespace = namespace
        self._gpus = gpus_of(installation.machines)
        self.lock = threading.RLock()
        self.evidence = Evidence(
            {gpu.uuid: (gpu.total - gpu.reserved) // MIB - HEADROOM for *_, gpu in self._gpus},
            stage=installation.machine.gpus[-1].uuid,
            assigns_on_node=installation.uses_dra,
        )
        self.service_lines: list[Line] = []
        folders = [node.folder / "logs/pods" for node in installation.nodes]
        self._pod_logs, self._service_logs = Logs(folders, namespace), Logs(folders, NAMESPACE)
        self._kubelet_log = KubeletLog(installation.cluster.folder / "logs/kubelet.log")
        self._older_failures = {
            failure for own in installation.pods() for failure in _crashes_of(own)
        }
        for machine, index, _ in self._gpus:
            machine.reset_peak(index)

    def close(self) -> None:
        for log in (self._pod_logs, self._service_logs, self._kubelet_log):
            log.close()

    def judge(self, checks: dict[promises.Check, promises.Promise]) -> None:
        with self.lock:
            if broken := promises.first_broken(self.evidence, checks):
                raise broken

    def listen(self) -> Callable[[str], bool]:
        """Says whether a service has logged some words since now."""
        self._read_service_logs()
        start = len(self.service_lines)
        return lambda words: any(words in line.text for line in self.service_lines[start:])

    def look_at_pods(self, stopping: threading.Event) -> None:
        """Every state that the API server has had, until the watch ends."""
        with contextlib.suppress(*OUTAGE):
            listing = self._api.get("/api/v1/pods")
            with self.lock:
                listed = {raw["metadata"]["uid"] for raw in listing["items"]}
                for pod in self.evidence.pods.values():
                    pod.gone = bool(pod.uid) and pod.uid not in listed
                for raw in listing["items"]:
                    self._note(raw, gone=False)
            self.judge(promises.AT_EVERY_CHANGE)
            version = listing["metadata"]["resourceVersion"]
            for change, raw in self._api.watch("/api/v1/pods", version):
                if stopping.is_set():
                    return
                with self.lock:
                    self._note(raw, gone=change == "DELETED")
                self.judge(promises.AT_EVERY_CHANGE)

    def look_at_node(self) -> None:
        # Logs first: a pod that has printed that it holds memory must then be in the books.
        lines = [line for line in self._pod_logs.new_lines() if line[1:3] == ("main", "stdout")]
        held, now = holdings(*self._installation.machines), time.time()
        work = self._work()
        rejections = dict(self._kubelet_log.new_rejections())  # Each comes before its pod's end.
        self._read_service_logs()
        with self.lock:
            for line in lines:
                self.evidence.pods[line.pod].output[line.text] += 1
            for machine, index, gpu in self._gpus:
                self.evidence.peaks[gpu.uuid] = machine.peak(index) / MIB
            for pod in self.evidence.pods.values():
                pod.notice_seconds = rejections.get(pod.uid, pod.notice_seconds)
                pod.held = held.get(pod.uid, {})
                pod.threads, pod.gpu_seconds = work.get(pod.uid, (0, 0))
                pod.most_held = max(pod.most_held, sum(pod.held.values()))
                pod.holding_since = pod.holding_since or (now if pod.held else 0)
            broken = promises.first_broken(self.evidence, promises.ALWAYS)
        if broken and broken.promise is promises.Promise.NOT_LOST:
            self._look_for_a_crash()
        if broken:
            raise broken

    def _look_for_a_crash(self) -> None:
        """The driver loses a process some time before the kubelet says how it ended."""
        deadline = time.monotonic() + _STATUS_SECONDS
        while time.monotonic() < deadline:
            self.judge({promises.programs_are_unharmed: promises.Promise.HARMLESS})
            time.sleep(0.05)

    def look_at_history(self) -> None:
        with contextlib.suppress(*OUTAGE):
            records = list(map(decode_usage, self._api.items(USAGES.path(self._namespace))))
            with self.lock:
                evidence = self.evidence
                evidence.earlier_records = evidence.records
                evidence.records = {(it.workload.name, it.node): it for it in records}
                evidence.recorded |= {pod.uid: pod for record in records for pod in record.pods}
                self.judge(promises.AT_EVERY_READING)

    def look_for_leaks(self) -> None:
        installation = self._installation
        reservations = {
            own["metadata"]["name"]: int(float(_RESERVATIONS.findall(installation.metrics(own))[0]))
            for own in installation.pods("scheduler")
            if "deletionTimestamp" not in own["metadata"]
        }
        closed = {
            gpu.uuid: gpu.fault or f"{gpu.foreign // MIB}Mi of foreign use"
            for gpu in installation.inventory()
            if gpu.fault or gpu.foreign
        }
        files = passing_files(installation.state_dir)
        if installation.worker:
            files |= passing_files(installation.worker.folder / "gpufence")
        for claim in self._api.items(CLAIMS.path(self._namespace)):
            files.add(f"pods/{claim['metadata']['ownerReferences'][0]['uid']}")
        with self.lock:
            self.evidence.reservations, self.evidence.closed_gpus = reservations, closed
            self.evidence.files = files

    def look_at_advice(self) -> None:
        """With no wait for days of evidence, so that it lowers what it can."""
        command = "recommend", f"--namespace={self._namespace}", "--min-days=0", "-ojson"
        rows = json.loads(self._installation.gpufence(*command))["items"]
        with self.lock:
            self.evidence.advice = {
                row["workload"].partition("/")[2]: row["recommendedBytes"] // MIB
                for row in rows
                if row["recommendedBytes"]
            }

    def _work(self) -> dict[str, tuple[int, float]]:
        """By pod UID, the threads of its process and the GPU's time that it has had."""
        work = {}
        for machine, index, _ in self._gpus:
            for pid in machine.pids(index):
                with contextlib.suppress(OSError, ValueError):  # It has just ended.
                    threads = len([*Path(f"/proc/{pid}/task").iterdir()])
                    work[pod_of(pid)] = threads, machine.gpu_seconds(pid, index)
        work.pop("", None)
        return work

    def _read_service_logs(self) -> None:
        with self.lock:
            self.service_lines += self._service_logs.new_lines()

    def _note(self, raw: Json, gone: bool) -> None:
        metadata = raw["metadata"]
        if metadata["namespace"] == NAMESPACE:
            self.evidence.crashes |= _crashes_of(raw) - self._older_failures
        elif metadata["namespace"] == self._namespace:
            _update(self.evidence.pods[metadata["name"]], raw, gone)


def _update(pod: Pod, raw: Json, gone: bool) -> None:
    metadata, status = raw["metadata"], raw["status"]
    portions = assignment.portions if (assignment := read_assignment(raw)) else ()
    pod.uid, pod.node, pod.gone = metadata["uid"], raw["spec"].get("nodeName", ""), gone
    pod.assigned = {portion.uuid: portion.request // MIB for portion in portions}
    pod.compute = max((portion.compute for portion in portions), default=0)
    pod.enforcement = metadata["annotations"].get(names.ENFORCEMENT, "")
    pod.finished, pod.terminating = has_finished(raw), "deletionTimestamp" in metadata
    if status["phase"] == "Failed":
        ends = [each["state"].get("terminated") for each in status.get("containerStatuses", ())]
        pod.failure = pod.failure or status.get("message") or str(ends)
        pod.exit_code = max((end["exitCode"] for end in ends if end), default=0)


def _crashes_of(own: Json) -> set[str]:
    """kube-scheduler is left out: it is made to exit when it loses its Lease."""
    return {
        f"{state['name']} of {own['metadata']['name']} exited with {end['exitCode']} "
        f"at {end['finishedAt']}"
        for state in own["status"].get("containerStatuses", ())
        for end in (state["state"].get("terminated"), state["lastState"].get("terminated"))
        if end and end["exitCode"] not in (0, _KILLED) and state["name"] != "kube-scheduler"
        if "deletionTimestamp" not in own["metadata"] and end["reason"] != _AFTER_A_POWER_CUT
    }
