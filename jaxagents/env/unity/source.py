"""Unity players as a `Source`."""

import contextlib
import dataclasses
import time
from collections.abc import Callable, Sequence
from typing import Any

from jaxagents.env.source import Lost, Reply, Report, difference
from jaxagents.env.unity.connection import Connection
from jaxagents.env.unity.inbox import Inbox
from jaxagents.env.unity.launcher import Launch
from jaxagents.errors import UnityCommunicatorStoppedException, UnityEnvironmentException, UnityException
from jaxagents.log import logger
from jaxagents.specs import BehaviorSpec
from jaxagents.unity_package import why_models_are_refused

_CHECK_SECONDS = 0.02  # While reports keep coming, the players are checked this often.


class UnitySource:
    """One server for each player, all feeding one inbox. `timeout` is how long a player may keep us waiting.

    `timed` gives a context manager for a named part of a poll that is our work and not the players'.
    """

    behaviors_can_appear_late = True

    def __init__(
        self, launches: Sequence[Launch], timeout: float, timed: Callable[[str], Any] = contextlib.nullcontext
    ) -> None:
        self.behavior_specs: dict[str, BehaviorSpec] = {}
        self.unity_package: str | None = None
        self.connections: dict[int, Connection] = {}
        self._lost: dict[int, Connection] = {}
        self._timeout, self._timed = timeout, timed
        self._inbox = Inbox[tuple[Connection, bytes]]()
        self._next_check = 0.0
        try:
            for player, launch in enumerate(launches):
                self._connect(player, launch)
        except BaseException:
            self.close()
            raise

    def poll(self, timeout: float) -> list[Report | Lost]:
        events: list[Report | Lost] = []
        for connection, request in self._inbox.take(timeout):
            if self.connections.get(connection.player) is not connection:
                continue
            try:
                with self._timed("decode"):
                    report = connection.receive(request)
            except UnityException as error:
                events.append(self._lose(connection, error))
            else:
                if report is None:
                    self._learn_package(connection.hello.package_version)
                else:
                    self._learn_specs(connection, report)
                    events.append(report)
        now = time.monotonic()
        if events and now < self._next_check:
            return events
        self._next_check = now + _CHECK_SECONDS
        alone = not any(connection.hello for connection in self.connections.values())
        for connection in list(self.connections.values()):
            try:
                connection.check(needed=alone)
            except UnityException as error:
                events.append(self._lose(connection, error))
        return events

    def send(self, player: int, reply: Reply) -> None:
        self.connections[player].send(reply)

    def replace(self, player: int) -> bool:
        lost = self._lost.pop(player)
        if not self.behavior_specs:  # A build that has never worked would fail again.
            return False
        if not (lost.launch.command or any(each.hello for each in self.connections.values())):
            return False  # The user's players can come back only while another keeps the run going.
        self._connect(player, dataclasses.replace(lost.launch, seed=lost.launch.seed + lost.launch.seed_step))
        return True

    def close(self) -> None:
        with contextlib.ExitStack() as endings:  # All are told first, so that they exit side by side.
            endings.callback(self._inbox.close)
            connections, self.connections, self._lost = [*self.connections.values(), *self._lost.values()], {}, {}
            for connection in connections:
                endings.callback(connection.end, self._timeout)
                connection.hang_up()

    def _connect(self, player: int, launch: Launch) -> None:
        self.connections[player] = Connection(player, launch, self._timeout, self._inbox)

    def _learn_package(self, package: str) -> None:
        if package != self.unity_package and (refusal := why_models_are_refused(package)):
            logger.warning(refusal)
        self.unity_package = package

    def _learn_specs(self, connection: Connection, report: Report) -> None:
        for name in report.steps:
            spec = connection.specs[name]
            known = self.behavior_specs.setdefault(name, spec)
            if known is not spec and (change := difference(known, spec, ("an earlier player", "this one"))):
                raise UnityEnvironmentException(
                    f"{connection.launch.who} has changed the specs of behavior {name!r}: {change}. Give all players "
                    "the same build, and do not overwrite it during a run."
                )
            connection.specs[name] = known

    def _lose(self, connection: Connection, error: UnityException) -> Lost:
        self._lost[connection.player] = self.connections.pop(connection.player)
        connection.hang_up()
        if not isinstance(error, UnityCommunicatorStoppedException):  # Then it may take its time, until `close`.
            connection.end(patience=0)
        return Lost(connection.player, error)
