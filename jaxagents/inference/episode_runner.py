"""Playing trained policies, and recording what one behavior does."""

import time
from collections.abc import Callable

from jaxagents.config.block import suggestion
from jaxagents.config.settings import RunSettings
from jaxagents.env.recording import Recording
from jaxagents.env.source import Report, Source, require_finite, split_team
from jaxagents.errors import JaxAgentsError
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
        self._players: dict[str, TrainedPolicy | None] = {}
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
            return self._has_had_enough or bool(self._recorder and self._recorder.full)

        def act(report: Report) -> dict[str, ActionTuple]:
            actions = self._act(source, report)
            self._has_had_enough = enough()
            self._mention_endless_episodes()
            return actions

        self._stepper.run(source, settings, act, is_over)

    @property
    def has_played(self) -> bool:
        return self._recorder is not None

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
        if self._players and not self._recorder:
            names = sorted(
                {*self._players} if "?team=" in str(self.behavior) else {split_team(team)[0] for team in self._players}
            )
            hint = suggestion(str(self.behavior), names)
            if not source.behaviors_can_appear_late or time.monotonic() > self._first_met + patience:
                raise JaxAgentsError(
                    f"There is no behavior {self.behavior!r}. The scene has: {', '.join(names)}.{hint}"
                )

    def _act(self, source: Source, report: Report) -> dict[str, ActionTuple]:
        self._meet(source, [team for team in report.steps if team not in self._players])
        actions = {}
        for team, (decisions, terminals) in report.steps.items():
            require_finite(team, source.behavior_specs[team], decisions, terminals)
            deciding, ended = ([(report.player, team, i) for i in agents] for agents in (decisions, terminals))
            player = self._players[team]
            recorder = self._recorder if self._follows(team) else None
            if player:
                player.forget(ended)
            if decisions:
                idle = source.behavior_specs[team].action_spec.empty_action
                actions[team] = player.act(decisions, deciding) if player else idle(len(decisions))
            if recorder:
                recorder.end(terminals, ended)
            if recorder and decisions:
                recorder.decide(decisions, deciding, actions[team])
        return actions

    def _meet(self, source: Source, teams: list[str]) -> None:
        names = sorted({split_team(team)[0] for team in teams})
        if names and not self._players:
            if self.behavior is None and len(names) > 1:
                raise JaxAgentsError(f"The scene has the behaviors {', '.join(names)}. Choose one with --behavior.")
            self.behavior = self.behavior or names[0]
            self._first_met = time.monotonic()
        for team in teams:
            name = split_team(team)[0]
            spec = source.behavior_specs[team]
            if player := self._files.player(name, recorded=name == split_team(self.behavior or "")[0]):
                player.require_fit(name, spec)
            self._players[team] = player
            if self._follows(team) and not self._recorder:
                self._recorder = Recorder(team, spec, self._episodes, self._keep_observations)
