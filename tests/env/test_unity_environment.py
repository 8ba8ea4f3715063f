"""`UnityEnvironment` over real gRPC, with the test in Unity's place."""

import os
import socket
import struct
import subprocess
import sys
import uuid
from pathlib import Path

import grpc
import numpy as np
import pytest

from jaxagents.env import (
    ActionSpec,
    ActionTuple,
    RawBytesChannel,
    UnityActionException,
    UnityCommunicatorStoppedException,
    UnityEnvironment,
    UnityEnvironmentException,
    UnityTimeOutException,
    UnityWorkerInUseException,
)
from jaxagents.env.unity import protocol
from tests.support import in_background, posix_only, script

NAME = "My Agent?team=0"


class Editor:
    def __init__(self, port):
        self.channel = grpc.insecure_channel(f"localhost:{port}", [("grpc.enable_http_proxy", 0)])
        method = "/communicator_objects.UnityToExternalProto/Exchange"
        self.method = self.channel.unary_unary(
            method, protocol.Envelope.SerializeToString, protocol.Envelope.FromString
        )

    def call(self, status=200, **message):
        request = protocol.Envelope(header={"status": status}, from_player=message or None)
        return self.method.future(request, timeout=30, wait_for_ready=True)

    def hello(self, version="1.5.0", capabilities=protocol.ALL_CAPABILITIES):
        return self.call(hello={"communication_version": version, "capabilities": capabilities}).result()

    def report(self, ids, behavior=None, name=NAME, size=1, side_channel=b""):
        observation = {"shape": [size], "floats": {"data": bytes(4 * size)}}
        agents = {name: {"entries": [{"id": each, "observations": [observation]} for each in ids]}, "Idle?team=0": {}}
        hello = {"behaviors": [{"name": name, **behavior}]} if behavior else None
        return self.call(report={"agents": agents, "side_channel": side_channel}, hello=hello)


def connect(port, hello=(), **arguments):
    """The environment after its first reset has been answered, the editor, and the two opening replies."""
    opening, editor = in_background(UnityEnvironment, base_port=port, **arguments), Editor(port)
    welcome, second = editor.hello(*hello), editor.call()
    env = opening.result(30)
    resetting = in_background(env.step)  # A first step is a reset.
    return env, editor, resetting, welcome.to_player.welcome, second.result().to_player.reply


def test_a_whole_conversation(port, capsys):
    raw = RawBytesChannel(uuid.UUID(int=5))
    raw.send_raw_data(b"early")
    env, editor, resetting, welcome, first = connect(port, seed=3, num_areas=4, side_channels=[raw])
    assert "Press Play" in capsys.readouterr().out
    assert (welcome.seed, welcome.num_areas, welcome.communication_version) == (3, 4, "1.5.0")
    assert len(welcome.capabilities.ListFields()) == 7 and env.academy_capabilities.hybridActions
    assert first.command == protocol.RESET and first.side_channel.endswith(b"early")

    specs = env.behavior_specs
    hybrid = {"action_spec": {"continuous_size": 1, "discrete_size": 1, "discrete_branches": [3]}}
    pending = editor.report([7, 0], hybrid, side_channel=raw.channel_id.bytes_le + b"\2\0\0\0hi")
    resetting.result(30)
    assert specs[NAME].action_spec == ActionSpec(1, (3,)) and raw.get_and_clear_received_messages() == [b"hi"]
    with pytest.raises(TypeError):
        specs["other"] = specs[NAME]
    with pytest.raises(UnityActionException, match="has: 'My Agent"):
        env.get_steps("My Agent")
    with pytest.raises(UnityActionException, match=r"\(2, 1\)"):
        env.set_actions(NAME, ActionTuple(np.zeros((1, 1)), np.zeros((1, 1))))
    with pytest.raises(IndexError):
        env.set_action_for_agent(NAME, 1, specs[NAME].action_spec.empty_action(1))

    env.set_action_for_agent(NAME, 0, ActionTuple(np.array([[0.5]]), np.array([[2]])))
    stepping = in_background(env.step)
    actions = pending.result().to_player.reply.actions
    assert list(actions) == [NAME]
    sent = [(entry.continuous, entry.discrete, entry.deprecated) for entry in actions[NAME].entries]
    assert sent == [(bytes(4), [0], b""), (struct.pack("<f", 0.5), [2], b"")]

    # A behavior that appears late, in a message above gRPC's default limit.
    pending = editor.report([1], hybrid, name="Late?team=1", size=1_500_000)
    stepping.result(30)
    assert list(specs) == [NAME, "Late?team=1"] and len(env.get_steps(NAME)[0]) == 0
    env.close()
    assert pending.result().header.status == 400
    for method in (env.close, env.step, env.reset):
        with pytest.raises(UnityEnvironmentException, match="closed"):
            method()
    socket.create_server(("127.0.0.1", port)).close()


def test_an_old_player_uses_the_deprecated_fields_and_stopping_it_is_reported(port):
    env, editor, resetting, _, _ = connect(port, hello=("1.0.0", {"baseRLCapabilities": True}))
    with env:
        pending = editor.report([0], {"deprecated_sizes": [2], "deprecated_is_continuous": True})
        resetting.result(30)
        env.set_actions(NAME, ActionTuple(np.array([[0.5, -1]])))
        stepping = in_background(env.step)
        assert pending.result().to_player.reply.actions[NAME].entries[0].deprecated == struct.pack("<2f", 0.5, -1)
        editor.call(status=400).result()
        with pytest.raises(UnityCommunicatorStoppedException):
            stepping.result(30)
        with pytest.raises(UnityCommunicatorStoppedException):
            env.step()


def test_another_major_version_is_refused(port):
    opening = in_background(UnityEnvironment, base_port=port)
    assert Editor(port).hello("2.0.0").header.status == 400
    with pytest.raises(UnityEnvironmentException, match=r"version 2\.0\.0"):
        opening.result(30)


def test_an_editor_that_never_plays_times_out(port):
    with pytest.raises(UnityTimeOutException, match="Press Play"):
        UnityEnvironment(base_port=port, timeout_wait=0.1)


def test_a_taken_port_is_named(port):
    with socket.create_server(("127.0.0.1", port)), pytest.raises(UnityWorkerInUseException, match=str(port)):
        UnityEnvironment(base_port=port)


@posix_only
def test_builds_that_fail_to_start(port):
    with pytest.raises(UnityEnvironmentException, match="status 3 before it connected"):
        UnityEnvironment(script("Game.x86_64", "exit 3"), base_port=port)
    with pytest.raises(UnityTimeOutException, match="did not connect"):
        UnityEnvironment(script("Game.x86_64", "echo $$ > pid; exec sleep 100"), base_port=port, timeout_wait=1)
    with pytest.raises(ProcessLookupError):
        os.kill(int(Path("pid").read_text()), 0)
    Path("Game.x86_64").chmod(0o644)
    with pytest.raises(UnityEnvironmentException, match=r"chmod \+x"):
        UnityEnvironment("Game", base_port=port)


@posix_only
def test_a_script_that_never_closes_its_build_still_exits_and_ends_it(port):
    script("Game.x86_64", f'"{sys.executable}" -m jaxagents player Basic "$@"; echo $? > status')
    code = (
        f"from jaxagents.env import *; env = UnityEnvironment('Game', base_port={port}, no_graphics=True); env.reset()"
    )
    subprocess.run([sys.executable, "-c", code], check=True, timeout=120)
    assert Path("status").read_text() == "0\n"
