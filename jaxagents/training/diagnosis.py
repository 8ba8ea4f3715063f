"""The findings of a run in progress: applying the rules to each behavior, and keeping the results in its folder."""

import contextlib
import time

import numpy as np

from jaxagents.errors import JaxAgentsError, WriteError
from jaxagents.findings import ledger, portrait
from jaxagents.findings.finding import Finding, warnings_among
from jaxagents.findings.portrait import Portrait
from jaxagents.log import logger
from jaxagents.results.folder import RunFolder
from jaxagents.runtime.atomic import write_atomically
from jaxagents.training.behavior import Behavior
from jaxagents.wording import counted, listed

_WRITING_SECONDS = 10.0  # While no finding comes or goes, the files are brought up to date only so often.


class Diagnosis:
    """Only the behaviors that train in process 0 have a watch, so elsewhere this finds and writes nothing."""

    def __init__(self) -> None:
        self._ledger = ledger.Ledger()
        self._portraits: dict[str, Portrait] = {}
        self._behaviors: list[Behavior] = []
        self._reviewed: dict[str, int] = {}  # How many steps had been watched at each behavior's last review.
        self._written: object = None
        self._next_writing = 0.0

    @property
    def findings(self) -> list[Finding]:
        return self._ledger.findings

    def resume(self, folder: RunFolder) -> None:
        """Takes up what the run had found. No training is refused for the sake of these files."""
        try:
            self._ledger = ledger.Ledger(ledger.read_findings(folder.findings) or ())
            self._portraits = portrait.read_portraits(folder.scene)
        except JaxAgentsError as error:
            logger.warning(f"{error} This resume writes it anew.")

    def follow(self, behavior: Behavior) -> None:
        if behavior.watch:
            self._behaviors.append(behavior)

    def attend(self, folder: RunFolder) -> None:
        """Reviews the behaviors of which more has been watched."""
        due = [each for each in self._behaviors if self._reviewed.get(each.name) != _watched_steps(each)]
        for behavior in due:
            self._review(behavior, over=False)
        if due and (self._outline() != self._written or time.monotonic() >= self._next_writing):
            with contextlib.suppress(WriteError):  # A viewer may hold a file. The run's end reports what lasts.
                self.write(folder)

    def conclude(self, folder: RunFolder, *, over: bool) -> None:
        """Reviews all for the last time. A run that was cut short is not `over`, since it was meant to see more."""
        for behavior in self._behaviors:
            self._review(behavior, over=over)
        self.write(folder)

    def write(self, folder: RunFolder) -> None:
        for behavior in self._behaviors:
            if behavior.watch and (latest := Portrait.of(behavior.watch.evidence)):
                self._portraits[behavior.name] = latest
        if self._behaviors:
            write_atomically(folder.findings, ledger.to_bytes(self.findings))
            write_atomically(folder.scene, portrait.to_bytes(self._portraits))
        self._written = self._outline()
        self._next_writing = time.monotonic() + _WRITING_SECONDS

    def remind(self, folder: RunFolder) -> None:
        """Points to the warnings, which may have scrolled out of sight hours ago."""
        if self._behaviors and (warnings := warnings_among(self.findings)):
            kinds = listed(list(dict.fromkeys(finding.kind for finding in warnings)))
            logger.info(
                f"The run has {counted(len(warnings), 'warning')} to look into: {kinds}. To read them again, give its "
                f"folder {folder.path} to 'jaxagents check' or to 'jaxagents report'."
            )

    def _review(self, behavior: Behavior, *, over: bool) -> None:
        assert behavior.watch
        self._reviewed[behavior.name] = _watched_steps(behavior)
        moments = behavior.learner.state.policy.normalizer.sensors
        deviations = [np.sqrt(np.asarray(each.variance)) if each else None for each in moments]
        found = behavior.watch.findings(behavior.step, deviations, over=over)
        first_step = behavior.steps.first_step
        self._ledger.update(behavior.name, found, behavior.step, first_step, improved=behavior.watch.stays_improved)

    def _outline(self) -> object:
        return [(finding.subject, finding.level) for finding in self.findings]


def _watched_steps(behavior: Behavior) -> int:
    return behavior.watch.evidence.rewards.count if behavior.watch else 0
