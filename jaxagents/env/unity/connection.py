"""The conversation with one player: its process, the handshake, then reports and replies."""

import contextlib
import dataclasses
import time
from typing import Any

from google.protobuf.message import DecodeError

from jaxagents.env.source import Reply, Report
from jaxagents.env.unity import codec, protocol
from jaxagents.env.unity.images import ImageLayout
from jaxagents.env.unity.inbox import Inbox
from jaxagents.env.unity.launcher import Launch
from jaxagents.env.unity.process import PlayerProcess
from jaxagents.env.unity.proxy import proxy_advice
from jaxagents.env.unity.server import MAX_REQUEST_BYTES, Server
from jaxagents.errors import (
    UnityCommunicationException,
    UnityCommunicatorStoppedException,
    UnityEnvironmentException,
    UnityTimeOutException,
    UnityWorkerInUseException,
)
from jaxagents.log import logger
from jaxagents.specs import BehaviorSpec

MAX_REPLY_BYTES = 4 << 20  # Unity leaves gRPC's limit as it is.
_SPARE_PORTS = 500
_LONGEST_TICK = 1.0  # Of a longer time between two checks, the rest was a laptop's sleep or the trainer's own work.
_LOG_WATCH_SECONDS, _REDIAL_SECONDS = 5.0, 1.0


class Connection:
    """One player from launch to exit. Its requests go to the `inbox`, and come back to `receive`."""

    def __init__(self, player: int, launch: Launch, timeout: float, inbox: Inbox[tuple["Connection", bytes]]) -> None:
        self.player, self.launch, self._timeout, self._who = player, launch, timeout, launch.who
        self.hello: Any = None
        self.specs: dict[str, BehaviorSpec] = {}
        self._behaviors: dict[str, Any] = {}
        self._started, self._paused = False, False
        self._reply_bytes = 0  # Of the latest.
        self._silence: float | None = 0.0  # None while it is our turn.
        self._checked = self._log_watched = time.monotonic()
        self._server = self._listen(inbox)
        try:
            launch = dataclasses.replace(launch, port=self._server.port)
            self._process = PlayerProcess(launch) if launch.command else None
        except BaseException:
            self._server.close()
            raise
        if not launch.command:
            logger.info(f"Listening on port {launch.port}. {self._invitation} to start.")

    def receive(self, request: bytes) -> Report | None:
        """The report in a request, or None if the request was the handshake, which is answered here."""
        envelope = _parse(request)
        if not envelope.header.status:
            raise UnityCommunicationException(f"{self._who} sent a message that is not ML-Agents'.")
        if envelope.header.status != protocol.OK:
            raise UnityCommunicatorStoppedException(f"{self._who} has stopped.")
        message = envelope.from_player
        if self.hello is None:
            self._greet(message.hello)
            return None
        self._silence, self._paused = None, False
        if message.HasField("hello"):
            self._behaviors.update((behavior.name, behavior) for behavior in message.hello.behaviors)
        agents = {name: each.entries for name, each in sorted(message.report.agents.items()) if each.entries}
        specs = {name: self._spec(name, entries[0]) for name, entries in agents.items()}
        fresh, self._started = not self._started, True
        return Report(self.player, codec.decode_report(specs, agents, self._layout), message.report.side_channel, fresh)

    def send(self, reply: Reply) -> None:
        self.answer(codec.encode_reply(reply, deprecated_actions=not self.hello.capabilities.hybridActions))

    def answer(self, reply: bytes) -> None:
        self._silence = 0.0
        self._reply_bytes = len(reply)
        self._server.answer(reply)

    def check(self, *, needed: bool) -> None:
        """Raises if the player has exited or is overdue. A crash sends nothing, so only this finds it.

        One that the user starts may come at any time, unless it is `needed`.
        """
        now = time.monotonic()
        tick, self._checked = min(now - self._checked, _LONGEST_TICK), now
        if self._process and now > self._log_watched + _LOG_WATCH_SECONDS:
            self._log_watched = now
            self._process.watch_log()
        if self._silence is None or not (needed or self._process or self.hello):
            return
        self._silence += tick
        if self._process and (ending := self._process.exit):
            raise UnityEnvironmentException(f"{self._who} {self._explain_exit(ending)}{self._process.last_words()}")
        if self.hello and not self._process and self._silence > _REDIAL_SECONDS:
            self._require_connection()
        if self._silence > self._timeout:
            self._judge_silence()

    def hang_up(self) -> None:
        self._server.close()

    def end(self, patience: float) -> None:
        """Hangs up and waits for the process. One that never shook hands would play on alone, so it is killed."""
        self.hang_up()
        if self._process:
            self._process.end(patience if self._started else 0)

    @property
    def _invitation(self) -> str:
        run = f"Run a build with --mlagents-port {self._server.port}"
        return "Press Play in the Unity Editor" if self.launch.editor else run

    def _listen(self, inbox: Inbox[tuple["Connection", bytes]]) -> Server:
        def deliver(request: bytes) -> None:
            inbox.put((self, request))

        first, worker = self.launch.port, self.launch.worker_id
        for port in range(first, first + _SPARE_PORTS * self.launch.any_port):
            with contextlib.suppress(UnityWorkerInUseException):
                return Server(port, worker, deliver, self._fits, inbox)
        return Server(first, worker, deliver, self._fits, inbox)

    def _fits(self, request: bytes) -> bool:
        """Whether a new caller could be the player: at its start, or after it has had to dial again."""
        return _parse(request).from_player.HasField("report" if self.hello else "hello")

    def _explain_exit(self, ending: str) -> str:
        if not self.hello:
            return f"{ending} before it connected. Start it by hand to see why; without a display, use --no-graphics."
        if cause := self._oversized_message():
            return f"{ending}. {cause}"
        if ending.endswith("status 0"):  # Unity says so before it quits of its own accord.
            return f"{ending} but no farewell, as Unity does when its call to the trainer fails."
        return f"{ending}."

    def _oversized_message(self) -> str | None:
        """Sentences about the latest exchange, if its request or its reply was too large to be taken."""
        if self._server.refused_a_request:
            return (
                f"Its report was larger than the {MAX_REQUEST_BYTES >> 20} MiB that the trainer takes. "
                "Use smaller sensors, or spread the agents over more players."
            )
        if self._reply_bytes > MAX_REPLY_BYTES:
            return (
                f"The trainer's reply held {self._reply_bytes / 2**20:.1f} MiB, and Unity takes at most "
                f"{MAX_REPLY_BYTES >> 20} MiB. Spread the agents over more players, or send less on side channels."
            )
        return None

    def _require_connection(self) -> None:
        if not self._server.connected:
            cause = self._oversized_message() or "It has probably crashed."
            raise UnityEnvironmentException(f"{self._who} has gone without a farewell. {cause}")

    def _judge_silence(self) -> None:
        """Only a player of our own is given up while it is connected: the user's may be paused, or at a breakpoint."""
        if cause := self._oversized_message():
            raise UnityEnvironmentException(f"{self._who} did not answer within {self._timeout:g} s. {cause}")
        if not self.hello:
            what = f"did not connect on port {self._server.port}"
            built = "Check that its scene has an Agent, and use --no-graphics if there is no display"
            fix = built if self._process else f"{self._invitation} after starting the trainer"
        elif not self.specs:
            what = "connected, but reported no agent"
            fix = "Check that one has Behavior Type 'Default', and a Decision Requester or calls of RequestDecision"
        else:
            what, fix = "did not answer", "Look for an endless loop, or for agents that all stop asking for decisions"
        text = f"{self._who} {what} within {self._timeout:g} s."
        if self._process or not self.hello:
            words = self._process.last_words() if self._process else proxy_advice()
            raise UnityTimeOutException(f"{text} {fix}, or allow longer with --timeout-wait.{words}")
        if not self._paused:
            logger.warning(f"{text} Waiting on, since it may be paused. If it is not: {fix[0].lower()}{fix[1:]}.")
        self._silence, self._paused = 0.0, True

    def _greet(self, hello: Any) -> None:
        version = hello.communication_version
        if version.partition(".")[0] != protocol.API_VERSION.partition(".")[0]:
            raise UnityEnvironmentException(
                f"{self._who} speaks version {version or 'unknown'} of the ML-Agents protocol, and jaxagents speaks "
                f"{protocol.API_VERSION}. Use a com.unity.ml-agents package of 2.0 or later with protocol 1.x."
            )
        self.hello, self._layout = hello, ImageLayout(hello.package_version, self.launch.float_image_order)
        logger.info(f"{self._who} connected, with package {hello.package_version} and protocol {version}.")
        self.answer(codec.encode_welcome(self.launch.seed, self.launch.num_areas))

    def _spec(self, name: str, agent: Any) -> BehaviorSpec:
        if name not in self.specs:
            if name not in self._behaviors:
                raise UnityCommunicationException(f"{self._who} sent agents of {name!r} without describing it first.")
            self.specs[name] = codec.decode_spec(self._behaviors[name], agent, self._layout)
        return self.specs[name]


def _parse(request: bytes) -> Any:
    """An empty envelope if it is malformed."""
    try:
        return protocol.Envelope.FromString(request)
    except DecodeError:
        return protocol.Envelope()
