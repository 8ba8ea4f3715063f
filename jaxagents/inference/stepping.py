"""Stepping a scene in which nothing is learnt."""

import time
from collections.abc import Callable

from jaxagents.config.settings import RunSettings
from jaxagents.env.source import Lost, Reply, Report, Source
from jaxagents.errors import UnityCommunicatorStoppedException
from jaxagents.log import logger
from jaxagents.metrics.progress import FIRST_AGENTS, NOTICEABLE_SECONDS, PLAYER, LiveConsole, ProgressRow
from jaxagents.runtime.stop_request import StopRequest
from jaxagents.specs import ActionTuple
from jaxagents.training.curriculum import Curriculum
from jaxagents.training.players import POLL_SECONDS, engine_message

_LONG_WAIT_SECONDS = 15.0


class Stepper:
    """Answers each report until its owner has seen enough, Unity stops, or Ctrl-C is pressed."""

    def __init__(self, progress: Callable[[], list[ProgressRow]], unit: str) -> None:
        self.stop = StopRequest()
        self._console = LiveConsole(progress, self._awaited, unit)
        self._started = time.monotonic()
        self._first_agents_time: float | None = None
        self._last_report_time = self._started
        self._mentioned_waiting = False

    @property
    def seconds_played(self) -> float:
        """Since the scene's first agents came."""
        return 0.0 if self._first_agents_time is None else time.monotonic() - self._first_agents_time

    def run(
        self,
        source: Source,
        settings: RunSettings,
        act: Callable[[Report], dict[str, ActionTuple]],
        enough: Callable[[], bool],
    ) -> None:
        """Resets each player, with the first lessons of any curriculum. `enough` is asked before each poll."""
        curriculum = Curriculum(settings, [], announce=False)
        self._started = time.monotonic()
        reset_players = set()
        try:
            with self.stop:
                self._console.open()
                self.stop.callback(self._console.close)
                while not (self.stop.made or enough()):
                    for event in source.poll(POLL_SECONDS):
                        if isinstance(event, Lost):
                            raise event.error
                        if event.fresh or event.player not in reset_players:
                            reset_players.add(event.player)
                            source.send(event.player, Reply({}, engine_message(settings), True, curriculum.describe()))
                        else:
                            self._note_time(event)
                            source.send(event.player, Reply(act(event)))
                    self._mention_long_wait(settings)
        except UnityCommunicatorStoppedException as error:
            logger.info(f"{error} Ending here.")

    def _note_time(self, report: Report) -> None:
        self._last_report_time = time.monotonic()
        if report.steps and self._first_agents_time is None:
            self._first_agents_time = self._last_report_time

    def _awaited(self) -> str | None:
        if self._first_agents_time is None:
            return FIRST_AGENTS
        return PLAYER if time.monotonic() > self._last_report_time + NOTICEABLE_SECONDS else None

    def _mention_long_wait(self, settings: RunSettings) -> None:
        waits_long = self._first_agents_time is None and time.monotonic() > self._started + _LONG_WAIT_SECONDS
        if waits_long and not self._mentioned_waiting:
            self._mentioned_waiting = True
            env = settings.env_settings
            fix = "The build may still be loading." if env.env_path else "Press Play in the Editor, or give --env."
            logger.info(
                f"No agent has connected in {_LONG_WAIT_SECONDS:.0f} s. {fix} The limit is {env.timeout_wait} s."
            )
