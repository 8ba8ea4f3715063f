"""A run's findings: saying each once, taking back those that later steps refute, and `findings.json`."""

import dataclasses
import json
from collections.abc import Iterable
from pathlib import Path

from jaxagents.findings.finding import Finding, Subject
from jaxagents.log import logger
from jaxagents.results.versioned import read_versioned

FORMAT_VERSION = 1
# These say that something has not happened, or not yet, and go when their rule no longer finds them.
_REFUTABLE = {
    "observation-constant",
    "no-observation",
    "no-reward",
    "reward-constant",
    "episode-endless",
    "episode-instant",
    "actions-no-effect",
    "ending-pays",
    "plateau",
    "collapse",
}
# These say why the return does not rise, and go only once it has. A resume could not find most of them again.
_OBSTACLES = {
    "actions-no-effect",
    "episode-instant",
    "update-too-large",
    "entropy-collapsed",
    "critic-blind",
    "plateau",
}
_STEPS_TO_JUDGE_ANEW = 20_000


class Ledger:
    """Findings from before a resume are kept until their behavior has been watched for long enough to judge anew."""

    def __init__(self, earlier: Iterable[Finding] = ()) -> None:
        self._earlier = {finding.subject: finding for finding in earlier}
        self._current: dict[Subject, Finding] = {}
        self._announced: set[tuple[object, ...]] = set()

    @property
    def findings(self) -> list[Finding]:
        """Warnings come first."""
        return sorted({**self._earlier, **self._current}.values(), key=lambda finding: finding.level != "warning")

    def update(
        self, behavior: str, found: list[Finding], step: int, first_step: int = 0, *, improved: bool = False
    ) -> None:
        """Takes all that the rules find for a behavior at this step, and whether its return has risen."""
        for subject, old in list(self._earlier.items()):
            is_obstacle = old.kind in _OBSTACLES and old.level == "warning"
            is_outdated = improved if is_obstacle else step - first_step >= _STEPS_TO_JUDGE_ANEW
            if old.behavior == behavior and is_outdated:
                del self._earlier[subject]
        subjects = {finding.subject for finding in found}
        for subject, old in list(self._current.items()):
            can_go = old.kind in _REFUTABLE or (improved and old.kind in _OBSTACLES)
            if old.behavior == behavior and can_go and subject not in subjects:
                del self._current[subject]
                if old.level == "warning" and self._is_news(*subject, "withdrawn"):
                    logger.info(f"By step {step:,}, the warning {old.kind} no longer holds for {behavior}.")
        for finding in found:
            known = self._current.get(finding.subject)
            if known and known.level == "warning" and finding.level == "note" and known.kind not in _REFUTABLE:
                continue
            self._current[finding.subject] = dataclasses.replace(finding, step=known.step if known else step)
            if self._is_news(*finding.subject, finding.level):
                finding.announce()

    def _is_news(self, *what: object) -> bool:
        is_news = what not in self._announced
        self._announced.add(what)
        return is_news


def as_document(findings: Iterable[Finding]) -> dict[str, object]:
    return {"format_version": FORMAT_VERSION, "findings": list(map(dataclasses.asdict, findings))}


def to_bytes(findings: Iterable[Finding]) -> bytes:
    return json.dumps(as_document(findings), indent=2).encode()


def read_findings(path: Path) -> list[Finding] | None:
    """Returns None if there is no such file, as in a run of ML-Agents or of an earlier release."""

    @dataclasses.dataclass
    class Document:
        findings: list[Finding]

    document = read_versioned(path, Document, FORMAT_VERSION)
    return document.findings if document else None
