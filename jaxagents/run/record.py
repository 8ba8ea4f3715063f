"""Playing trained policies, and writing what one behavior does to a `.demo` file."""

import time
from collections.abc import Callable
from pathlib import Path

from jaxagents.config.block import suggestion
from jaxagents.config.settings import RunSettings
from jaxagents.env.recording import Recording
from jaxagents.env.source import Lost, Reply, Report, Source, split_team
from jaxagents.env.unity.demo_writer import demo_bytes
from jaxagents.env.unity.source import UnitySource
from jaxagents.errors import JaxAgentsError, UnityCommunicatorStoppedException
from jaxagents.log import logger
from jaxagents.run.folder import LATEST, RunFolder, write_atomically
from jaxagents.run.model_player import ModelPlayer
from jaxagents.run.players import POLL_SECONDS, engine_message
from jaxagents.run.recorder import Recorder
from jaxagents.run.stop_request import StopRequest
from jaxagents.specs import ActionTuple


class Cast:
    """Who plays whom: in a run's folder each behavior has its own model, and one file plays the recorded behavior."""

    def __init__(self, policy: Path, load: Callable[[Path], ModelPlayer]) -> None:
        if not policy.exists():
            raise JaxAgentsError(f"There is no policy at {policy}. Give a run's folder, a checkpoint or an .onnx file.")
        single = policy / LATEST if (policy / LATEST).is_file() else policy
        self._folder, self._load = RunFolder(policy), load
        self._single = load(single) if single.is_file() else None
        if not self._single and not any(policy.glob("*.onnx")):
            raise JaxAgentsError(f"{policy} holds no .onnx model. Give a run's folder, such as results/<run-id>.")

    def player(self, behavior: str, *, recorded: bool) -> ModelPlayer | None:
        path = self._folder.model(behavior)
        if player := (self._single if recorded else None) or (self._load(path) if path.is_file() else None):
            return player
        if recorded:
            raise JaxAgentsError(f"There is no model {path} for behavior {behavior!r}. Name the .onnx file instead.")
        logger.warning(f"Behavior {behavior!r} has no model, so all its actions are 0.")
        return None


class Take:
    """One sitting, in which the first `episodes` of a behavior are recorded. Without its name, it is the only one."""

    def __init__(self, cast: Cast, behavior: str | None, episodes: int) -> None:
        self._cast, self._behavior, self._episodes = cast, behavior, episodes
        self._players: dict[str, ModelPlayer | None] = {}
        self._recorder: Recorder | None = None
        self._first_met = 0.0

    def play(self, source: Source, settings: RunSettings, output: Path) -> Recording:
        """Until there are enough episodes, or it is stopped. Whatever was recorded is written, even after a failure."""
        try:
            with StopRequest() as stop:
                while not (stop.made or (self._recorder and self._recorder.full)):
                    self._require_behavior(source, settings.env_settings.timeout_wait)
                    for event in source.poll(POLL_SECONDS):
                        if isinstance(event, Lost):
                            raise event.error
                        start = Reply({}, engine_message(settings), reset=True)
                        source.send(event.player, start if event.fresh else Reply(self._act(source, event)))
        except UnityCommunicatorStoppedException as error:
            logger.info(f"{error} Ending the recording.")
        finally:
            if recording := self._recorder and self._recorder.recording():
                write_atomically(output, demo_bytes(recording))
        if not recording:
            met = ", ".join(map(repr, self._players)) or "none"
            raise JaxAgentsError(f"Nothing was recorded, so {output} was not written. The behaviors met: {met}.")
        return recording

    def _require_behavior(self, source: Source, patience: float) -> None:
        """Only Unity can bring it later than the first."""
        if self._players and not self._recorder:
            names = sorted({split_team(team)[0] for team in self._players})
            hint = suggestion(str(self._behavior), names)
            if not isinstance(source, UnitySource) or time.monotonic() > self._first_met + patience:
                raise JaxAgentsError(
                    f"There is no behavior {self._behavior!r}. The scene has: {', '.join(names)}.{hint}"
                )

    def _act(self, source: Source, report: Report) -> dict[str, ActionTuple]:
        self._meet(source, [team for team in report.steps if team not in self._players])
        actions = {}
        for team, (decisions, terminals) in report.steps.items():
            deciding, ended = ([(report.player, team, i) for i in agents] for agents in (decisions, terminals))
            player, recorder = self._players[team], self._recorder if split_team(team)[0] == self._behavior else None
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
            if self._behavior is None and len(names) > 1:
                raise JaxAgentsError(f"The scene has the behaviors {', '.join(names)}. Choose one with --behavior.")
            self._behavior, self._first_met = self._behavior or names[0], time.monotonic()
        for team in teams:
            name, spec = split_team(team)[0], source.behavior_specs[team]
            if player := self._cast.player(name, recorded=name == self._behavior):
                player.require_fit(name, spec)
            self._players[team] = player
            if name == self._behavior and not self._recorder:
                self._recorder = Recorder(team, spec, self._episodes)
