"""Builds of gpufence with one guard taken out, which the checks have to catch."""

from dataclasses import dataclass

from tests.faults.promises import Promise


@dataclass(frozen=True)
class Guard:
    file: str
    text: str
    replacement: str
    keeps: Promise
    kinds: tuple[str, ...]  # The faults against which it guards.

    @property
    def removal(self) -> str:
        """A script for `images.gpufence`."""
        return (
            f"source = open({self.file!r}).read()\n"
            f"assert source.count({self.text!r}) == 1, 'the guard has moved'\n"
            f"open({self.file!r}, 'w').write(source.replace({self.text!r}, {self.replacement!r}))\n"
        )


GUARDS = {
    # A Binding lands only on the version of the pod that its sender saw.
    "binding-version": Guard(
        "scheduler/binding.py",
        "resource_version=pod.version",
        "resource_version=None",
        Promise.NOT_OVERBOOKED,
        ("fail-over-late",),
    ),
    # The library refuses what does not fit, outside audit mode.
    "refusal": Guard(
        "shim/quota.py", "if self.audit else", "if True else", Promise.CAPPED, ("kill-agent",)
    ),
    # A borrower is ended when the owner needs its memory.
    "recall": Guard(
        "agent/quota/recall.py",
        "if self._make_room(owner, card, size + _SLACK) or self._make_room(owner, card, size):",
        "if False:",
        Promise.NOT_OVERBOOKED,
        ("recall-loan",),
    ),
    # A request that a ResourceQuota could not count is refused.
    "counting": Guard(
        "webhook/resource_quotas.py",
        "if counting and request.percent is not None:",
        "if False:",
        Promise.TEAM_QUOTA,
        ("race-for-quota",),
    ),
    # The library's file is never written to while programs have it mapped.
    "mapped-library": Guard(
        "agent/quota/store.py",
        "ensure_file(self._state_dir / name, contents)",
        "(self._state_dir / name).write_bytes(contents)",
        Promise.HARMLESS,
        ("kill-webhook",),
    ),
    # Each day keeps the most that a pod held on one GPU, on which the advice rests.
    "daily-peak": Guard(
        "core/counting.py",
        "gpu_peak=max((gpu.peak for gpu in pod.gpus), default=0)",
        "gpu_peak=1 << 20",
        Promise.ADVICE,
        ("kill-webhook",),
    ),
    # The agent registers as soon as a restarted kubelet listens.
    "quick-registration": Guard(
        "agent/admission/kubelet/plugin.py",
        "await self._register()",
        "await asyncio.sleep(5); await self._register()",
        Promise.NOT_LOST,
        ("restart-kubelet",),
    ),
    # An ended pod's folder is removed once its figures are safe.
    "clean-up": Guard(
        "agent/quota/store.py",
        "shutil.rmtree(self._ended / uid, ignore_errors=True)",
        "pass",
        Promise.NO_LEAK,
        ("kill-agent",),
    ),
    # Each write adds to the record that is there.
    "history-merge": Guard(
        "agent/history/records.py",
        "(before or blank).folded(entry.intervals",
        "blank.folded(entry.intervals",
        Promise.HISTORY,
        ("kill-agent",),
    ),
}
