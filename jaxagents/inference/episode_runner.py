"""Playing trained policies, and recording what one behavior does."""

import time
from collections.abc import Callable, Iterable

from jaxagents.config.block import suggestion
from jaxagents.config.settings import RunSettings
from jaxagents.env.recording import Recording
from jaxagents.env.source import Report, Source, split_team
from jaxagents.errors import JaxAgentsError
from jaxagents.inference.lineup import Lineup, agent_keys
from jaxagents.inference.policy_files import PolicyFiles
from jaxagents.inference.recorder import Recorder
from jaxagents.inference.stepping import Stepper
from jaxagents.inference.trained_policy import TrainedPolicy
from jaxagents.log import logger
from jaxagents.metrics.progress import ProgressRow
from jaxagents.specs import ActionTuple

# An episode is suspected of never ending after so many decisions, or after fewer that took so many seconds.
_VERY_LONG_EPISODE = 5000
_LONG_EPISODE = 1000
_LONG_SECONDS = 20.0


class EpisodeRunner:
    """Records the first `episodes` of a behavior, or of one team if its name has the suffix."""

    def __init__(self, files: PolicyFiles, behavior: str | None, episodes: int, *, keep_observations: bool) -> None:
        if episodes < 1:
            raise JaxAgentsError(f"episodes is {episodes}, but must be at least 1.")
        self._files = files
        self.behavior = behavior
        self._episodes = episodes
        self._keep_observations = keep_observations
        self._lineup = Lineup(self._policy_for)
        self._recorder: Recorder | None = None
        self._first_met = 0.0
        self._has_had_enough = False
        self._mentioned_endless = False
        self._stepper = Stepper(self._progress, "episodes")
        self.stop = self._stepper.stop

    def play(self, source: Source, settings: RunSettings, enough: Callable[[], bool] = lambda: False) -> None:
        """Plays until the episodes have ended, it is stopped, or `enough` says so after a step."""

        def is_over() -> bool:
            self._require_behavior(source, settings.env_settings.timeout_wait)
            return self._has_had_enough or self.is_complete

        def act(report: Report) -> dict[str, ActionTuple]:
            actions = self._act(source, report)
            self._has_had_enough = enough()
            self._mention_endless_episodes()
            return actions

        self._stepper.run(source, settings, act, is_over)

    @property
    def has_played(self) -> bool:
        return self._recorder is not None

    @property
    def is_complete(self) -> bool:
        return bool(self._recorder and self._recorder.full)

    @property
    def plays_itself(self) -> bool:
        """Whether its behavior is on several teams."""
        name = split_team(self.behavior or "")[0]
        return sum(split_team(team)[0] == name for team in self._lineup.policies) > 1

    def recording(self) -> Recording | None:
        return self._recorder.recording() if self._recorder else None

    def _progress(self) -> list[ProgressRow]:
        if not self._recorder:
            return []
        return [ProgressRow(str(self.behavior), self._recorder.finished, self._episodes)]

    def _mention_endless_episodes(self) -> None:
        if self._mentioned_endless or not self._recorder:
            return
        longest = self._recorder.longest_open
        if longest > (_LONG_EPISODE if self._stepper.seconds_played > _LONG_SECONDS else _VERY_LONG_EPISODE):
            self._mentioned_endless = True
            logger.warning(
                f"An episode of {self.behavior} has lasted {longest:,} decisions, and {self._recorder.finished} of "
                f"{self._episodes} have ended. If episodes never end, neither will this: set Max Step on the Agent. "
                "Ctrl-C stops with those that have ended."
            )

    def _follows(self, team: str) -> bool:
        return self.behavior in (team, split_team(team)[0])

    def _require_behavior(self, source: Source, patience: float) -> None:
        """Raises once the behavior can no longer be expected, which in Unity is after `patience` seconds."""
        if (teams := self._lineup.policies) and not self._recorder:
            names = sorted(teams if "?team=" in str(self.behavior) else {split_team(team)[0] for team in teams})
            hint = suggestion(str(self.behavior), names)
            if not source.behaviors_can_appear_late or time.monotonic() > self._first_met + patience:
                raise JaxAgentsError(
                    f"There is no behavior {self.behavior!r}. The scene has: {', '.join(names)}.{hint}"
                )

    def _policy_for(self, team: str) -> TrainedPolicy | None:
        name = split_team(team)[0]
        return self._files.player(name, recorded=name == split_team(self.behavior or "")[0])

    def _act(self, source: Source, report: Report) -> dict[str, ActionTuple]:
        if report.steps and not self._lineup.policies:
            self.behavior = self.behavior or only_behavior(report.steps)
            self._first_met = time.monotonic()
        actions = self._lineup.act(source, report)
        for team in filter(self._follows, report.steps):
            decisions, terminals = report.steps[team]
            if not self._recorder:
                self._recorder = Recorder(team, source.behavior_specs[team], self._episodes, self._keep_observations)
            self._recorder.end(terminals, agent_keys(report, team, terminals))
            if decisions:
                self._recorder.decide(decisions, agent_keys(report, team, decisions), actions[team])
        return actions


def only_behavior(teams: Iterable[str]) -> str:
    names = sorted({split_team(team)[0] for team in teams})
    if len(names) > 1:
        raise JaxAgentsError(f"The scene has the behaviors {', '.join(names)}. Choose one with --behavior.")
    return names[0]
