"""What keeps a player from connecting or from staying connected, and whether the message names it."""

import contextlib
import os
import socket
import sys
import uuid
from pathlib import Path

import pytest

import jaxagents
from jaxagents import JaxAgentsError
from jaxagents.env import BuiltinEnvironment, UnityEnvironment, UnityEnvironmentException, UnityWorkerInUseException
from jaxagents.env.unity import server
from jaxagents.env.unity.channels import RawBytesChannel
from jaxagents.env.unity.inbox import Inbox
from jaxagents.env.unity.player import play
from tests.failures.rogue import Player
from tests.failures.support import config, train_with
from tests.support import in_background, posix_only, script

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="names a build for Linux")


@pytest.fixture
def closed_proxy(monkeypatch, port):
    """A proxy on loopback where nothing listens, and no host that is exempt from it."""
    for name in ("no_proxy", "NO_PROXY", "no_grpc_proxy", "grpc_proxy", "https_proxy"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{port + 1}")


@posix_only
@pytest.mark.usefixtures("closed_proxy")
@pytest.mark.parametrize("variable", ["no_proxy", "NO_PROXY", "no_grpc_proxy"])
def test_a_launched_player_is_exempt_from_the_proxy_and_keeps_the_users_exemptions(variable, monkeypatch, port):
    monkeypatch.setenv(variable, "example.test")
    game = script("Game.x86_64", 'echo "${no_grpc_proxy:-$no_proxy}" > exempt')
    with pytest.raises(UnityEnvironmentException, match="before it connected"):
        UnityEnvironment(str(game), base_port=port)
    assert {"example.test", "localhost"} <= set(Path("exempt").read_text().strip().split(","))
    assert os.environ[variable] == "example.test"


@posix_only  # On Windows, gRPC does not see variables that change after its start.
@pytest.mark.usefixtures("closed_proxy")
def test_our_player_obeys_the_proxy_as_unity_does_and_the_timeout_names_the_variable(port):
    player = in_background(play, lambda seed, areas: BuiltinEnvironment("Basic", seed, areas), port, timeout=1.5)
    with pytest.raises(JaxAgentsError, match=r"did not connect .* http_proxy is set.* no_proxy=localhost") as failure:
        jaxagents.learn(config(max_steps=0), base_port=port, timeout_wait=1)
    assert "127.0.0.1" not in str(failure.value)
    assert "http_proxy is set" in str(player.exception(30))


@pytest.mark.slow
@pytest.mark.usefixtures("closed_proxy")
def test_our_own_launched_player_trains_behind_a_proxy(port):
    assert jaxagents.learn(config(max_steps=50), "player:Basic", base_port=port).steps["Basic"] > 50


@pytest.mark.parametrize(("package", "refuses"), [("1.0.8", True), ("1.9.1-preview", True), ("2.0.1", False)])
def test_a_package_that_will_refuse_the_model_is_named_at_the_handshake(package, refuses, port, capsys):
    train_with(port, lambda: Player(port).greet(package).play(0))
    assert (f"package {package} will refuse the models" in capsys.readouterr().err) == refuses


def test_a_port_that_is_held_on_all_addresses_counts_as_taken(port, monkeypatch):
    """The holder never listens. With SO_REUSEADDR on both sides Linux lets loopback be bound too, as Windows does."""
    bound = []
    monkeypatch.setattr(server, "_PORTS_CAN_BE_SHARED", True, raising=False)
    monkeypatch.setattr(socket, "create_server", lambda address, family: bound.append(address) or socket.socket(family))
    with socket.socket() as holder:
        holder.bind(("", port))
        with pytest.raises(UnityWorkerInUseException), contextlib.closing(Inbox()) as inbox:
            server.Server(port, 0, print, bool, inbox).close()
    assert not bound


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("Game.apk", b"PK\3\4", "a build for Android"),
        ("Game.ZIP", b"PK\3\4", "must be unpacked"),
        ("c.yaml", b"behaviors:", "a config, which goes before"),
        pytest.param("Build/Game.x86_64", b"", "is a folder. Name the build in it", marks=linux_only),
        ("index.html", b"<html>", "for the web"),
        ("Project/ProjectSettings/a", b"", "a Unity project, and not a build"),
        ("Game.x86_64" if sys.platform == "win32" else "Game.exe", b"MZ", "a build for (Linux|Windows), so"),
        pytest.param("Game", b"MZ\x90\0", "built for Windows", marks=posix_only),
        pytest.param("notes.txt", b"hello", "not a program", marks=posix_only),
        pytest.param("Game", b"#!/bin/sh\n", r"chmod \+x", marks=posix_only),
    ],
)
def test_what_cannot_be_started_is_called_what_it_is(name, content, words, port):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content)
    with pytest.raises(UnityEnvironmentException, match=words) as failure:
        UnityEnvironment(Path(name).parts[0], base_port=port)
    assert ("chmod" in str(failure.value)) == ("chmod" in words)


def test_a_reply_over_unitys_limit_is_named_as_the_cause(port):
    """The rogue player leaves gRPC's limit of 4 MiB as it is, like Unity."""
    channel = RawBytesChannel(uuid.uuid4())
    player = in_background(lambda: Player(port).greet().play())
    with UnityEnvironment(base_port=port, side_channels=[channel]) as env:
        env.reset()
        channel.send_raw_data(bytes(5 << 20))
        with pytest.raises(UnityEnvironmentException, match=r"reply held 5\.0 MiB, and Unity takes at most 4 MiB"):
            env.step()
    assert player.result(30).turn == 0
