"""What a check has to say."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from enum import StrEnum

from gpufence.core.raw import some


class Verdict(StrEnum):
    OK = "ok"
    WARNING = "warning"
    FAILED = "failed"


@dataclass(frozen=True)
class Finding:
    verdict: Verdict
    fact: str
    remedy: str = ""


def ok(fact: str) -> Finding:
    return Finding(Verdict.OK, fact)


def warning(fact: str, remedy: str) -> Finding:
    return Finding(Verdict.WARNING, fact, remedy)


def failed(fact: str, remedy: str) -> Finding:
    return Finding(Verdict.FAILED, fact, remedy)


def any_failed(findings: Iterable[Finding]) -> bool:
    return any(finding.verdict is Verdict.FAILED for finding in findings)


def grouped(by_node: Mapping[str, Iterable[Finding]]) -> list[Finding]:
    """One line for each fact, however many nodes have it, with the remedy for the first."""
    alike: defaultdict[str, dict[str, Finding]] = defaultdict(dict)
    for node, findings in by_node.items():
        for finding in findings:
            alike[finding.fact][node] = finding
    return [
        replace(next(iter(cases.values())), fact=f"{some(list(cases))}: {fact}")
        for fact, cases in alike.items()
    ]


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
