"""The conversation with one player: its process, the handshake, then reports and replies."""

import time
from collections.abc import Callable
from typing import Any

from google.protobuf.message import DecodeError

from jaxagents.env.source import Reply, Report
from jaxagents.env.unity import codec, launcher, protocol
from jaxagents.env.unity.images import ImageLayout
from jaxagents.env.unity.server import Server
from jaxagents.errors import (
    UnityCommunicationException,
    UnityCommunicatorStoppedException,
    UnityEnvironmentException,
    UnityTimeOutException,
)
from jaxagents.log import logger
from jaxagents.specs import BehaviorSpec


class Connection:
    """One player from launch to exit. Its requests go to `deliver`, on another thread, and come back to `receive`."""

    def __init__(
        self, player: int, launch: launcher.Launch, timeout: float, deliver: Callable[["Connection", bytes], None]
    ) -> None:
        self.player, self.launch, self._timeout = player, launch, timeout
        self.hello: Any = None
        self.specs: dict[str, BehaviorSpec] = {}
        self._behaviors: dict[str, Any] = {}
        self._started = False
        self._server = Server(launch.port, launch.worker_id, lambda request: deliver(self, request))
        try:
            self._process = launcher.start(launch) if launch.command else None
        except BaseException:
            self._server.close()
            raise
        self._deadline: float | None = time.monotonic() + timeout
        self._who = f"Player {launch.worker_id}" if launch.command else "The Editor"
        if not launch.command:
            logger.info(f"Listening on port {launch.port}. Press Play in the Unity Editor to start.")

    def receive(self, request: bytes) -> Report | None:
        """The report in a request, or None if the request was the handshake, which is answered here."""
        try:
            envelope = protocol.Envelope.FromString(request)
        except DecodeError:
            raise UnityCommunicationException(f"{self._who} sent a message that is not ML-Agents'.") from None
        if envelope.header.status != protocol.OK:
            raise UnityCommunicatorStoppedException(f"{self._who} has stopped.")
        message = envelope.from_player
        if self.hello is None:
            self._greet(message.hello)
            return None
        self._deadline = None
        self._behaviors.update((behavior.name, behavior) for behavior in message.hello.behaviors)
        steps = {
            name: codec.decode_steps(name, self._spec(name, agents.entries[0]), agents.entries, self._layout)
            for name, agents in sorted(message.report.agents.items())
            if agents.entries
        }
        fresh, self._started = not self._started, True
        return Report(self.player, steps, message.report.side_channel, fresh)

    def send(self, reply: Reply) -> None:
        self._answer(codec.encode_reply(reply, deprecated_actions=not self.hello.capabilities.hybridActions))

    def check(self) -> None:
        """Raises if the player has exited or is overdue. A crash sends nothing, so only this finds it."""
        if self._deadline is None:
            return
        if self._process and (status := self._process.poll()) is not None:
            if status == 0 and self.specs:
                raise UnityCommunicatorStoppedException(f"{self._who} has stopped.")
            when = "" if self.hello else " before it connected"
            raise UnityEnvironmentException(f"{self._who} exited with status {status}{when}.{self._where_to_look()}")
        if time.monotonic() > self._deadline:
            if self.hello:
                what, fix = "answer", "Check that agents of Behavior Type 'Default' request decisions"
            elif self._process:
                what, fix = "connect", "Check that its scene has an Agent, and use --no-graphics if there is no display"
            else:
                what, fix = "connect", "Press Play after starting the trainer"
            raise UnityTimeOutException(
                f"{self._who} did not {what} on port {self.launch.port} within {self._timeout:g} s. "
                f"{fix}, or allow longer with --timeout-wait.{self._where_to_look()}"
            )

    def hang_up(self) -> None:
        self._server.close()

    def end(self, patience: float) -> None:
        """Hangs up and waits for the process. One that never shook hands would play on alone, so it is killed."""
        self.hang_up()
        if self._process:
            launcher.end(self._process, patience if self._started else 0)

    def _where_to_look(self) -> str:
        if self.launch.log_file and self.launch.log_file.exists() and self._process:
            return f" Its log is {self.launch.log_file}."
        return " --debug shows its output." if self._process and not self.launch.show_output else ""

    def _answer(self, reply: bytes) -> None:
        self._deadline = time.monotonic() + self._timeout
        self._server.answer(reply)

    def _greet(self, hello: Any) -> None:
        version = hello.communication_version
        if version.partition(".")[0] != protocol.API_VERSION.partition(".")[0]:
            raise UnityEnvironmentException(
                f"{self._who} speaks version {version or 'unknown'} of the ML-Agents protocol, and jaxagents speaks "
                f"{protocol.API_VERSION}. Use a com.unity.ml-agents package of 1.0 or later with protocol 1.x."
            )
        self.hello, self._layout = hello, ImageLayout(hello.package_version, self.launch.float_image_order)
        logger.info(f"{self._who} connected, with package {hello.package_version} and protocol {version}.")
        self._answer(codec.encode_welcome(self.launch.seed, self.launch.num_areas))

    def _spec(self, name: str, agent: Any) -> BehaviorSpec:
        if name not in self.specs:
            if name not in self._behaviors:
                raise UnityCommunicationException(f"{self._who} sent agents of {name!r} without describing it first.")
            self.specs[name] = codec.decode_spec(self._behaviors[name], agent, self._layout)
        return self.specs[name]
