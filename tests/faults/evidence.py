"""What a run has seen. Of gpufence's own figures it holds only those that are on trial."""

from collections import Counter
from dataclasses import dataclass, field

from gpufence.core.usage import GpuUsage
from gpufence.core.usage_samples import PodSample
from tests.faults.shapes import Shape

FAIR_NOTICE_SECONDS = 0.5


@dataclass
class Pod:
    # What the run did.
    name: str
    shape: Shape
    quota: int  # Asked of each GPU.
    workload: str
    created: float = 0
    dismissed: bool = False  # Set before the run asks for its deletion.
    forced: bool = False
    expendable: bool = False  # A fault gives gpufence, or the node, a right to end it.
    disturbed: bool = False  # It has lost its folder or its node, and with that some history.
    # What the API server says.
    uid: str = ""
    node: str = ""
    assigned: dict[str, int] = field(default_factory=dict)  # By GPU UUID.
    compute: int = 0
    enforcement: str = ""
    finished: bool = False
    terminating: bool = False
    gone: bool = False
    failure: str = ""  # Why it, or its container, ended other than well.
    exit_code: int = 0
    # What the kubelet's log says: it ended the pod this long after opening its socket to plugins.
    notice_seconds: float | None = None
    # What it printed, and how often.
    output: Counter[str] = field(default_factory=Counter)
    # What the simulated driver's books say.
    held: dict[str, float] = field(default_factory=dict)
    most_held: float = 0
    holding_since: float = 0
    gpu_seconds: float = 0
    # What the kernel says.
    threads: int = 0

    @property
    def bound(self) -> bool:
        return bool(self.node)

    @property
    def loan_limit(self) -> int:
        """What it may have beyond its quota."""
        return max(0, self.shape.limit - self.quota)

    @property
    def has_ended(self) -> bool:
        return self.finished or self.gone

    @property
    def is_booked(self) -> bool:
        return self.bound and not self.has_ended

    @property
    def had_no_chance(self) -> bool:
        """The one limit on keeping containers: see README.md."""
        hurried = self.notice_seconds is not None and self.notice_seconds < FAIR_NOTICE_SECONDS
        return hurried and self.shape.has_init_step

    @property
    def failed_admission(self) -> bool:
        return "rejected" in self.failure and not self.has_started

    @property
    def has_started(self) -> bool:
        return bool(self.output)

    @property
    def has_done_its_steps(self) -> bool:
        return self.shape.output(self.quota)[-1] in self.output

    def __str__(self) -> str:
        return f"{self.name} ({self.uid}, {self.quota}Mi on {sorted(self.assigned)})"


@dataclass
class Evidence:
    capacity: dict[str, int]  # By GPU UUID, from the simulated driver.
    stage: str = ""  # The GPU that the traffic leaves to the faults' own pods.
    assigns_on_node: bool = False  # Under DRA, a pod is bound before it has its assignment.
    pods: dict[str, Pod] = field(default_factory=dict)  # By name.
    peaks: dict[str, float] = field(default_factory=dict)  # Of each GPU, over every moment.
    crashes: set[str] = field(default_factory=set)
    # History, by workload and node: the last two readings. Then each pod's last entry, by UID.
    records: dict[tuple[str, str], GpuUsage] = field(default_factory=dict)
    earlier_records: dict[tuple[str, str], GpuUsage] = field(default_factory=dict)
    recorded: dict[str, PodSample] = field(default_factory=dict)
    blind_spells: list[tuple[float, float]] = field(default_factory=list)  # See `Kind.blinds`.
    # Gathered only in a lull.
    lull_began: float = 0
    files: set[str] = field(default_factory=set)  # See `passing_files`.
    reservations: dict[str, int] = field(default_factory=dict)  # By scheduler pod.
    closed_gpus: dict[str, str] = field(default_factory=dict)  # With a fault or foreign use.
    advice: dict[str, int] = field(default_factory=dict)  # By workload.

    def room(self) -> dict[str, int]:
        """What each GPU will have free once the dismissed pods have gone."""
        staying = [pod for pod in self.pods.values() if pod.is_booked and not pod.dismissed]
        return {
            uuid: capacity - sum(pod.assigned.get(uuid, 0) for pod in staying)
            for uuid, capacity in self.capacity.items()
        }
