"""Trainers for the rogue player."""

import contextlib
import json
import shlex
import subprocess
import sys
import time
from pathlib import Path

import psutil
import yaml

import jaxagents
from tests.failures import rogue
from tests.support import in_background, script

FOLDER = Path("results/ppo")
LATEST = FOLDER / "Echo" / "checkpoint.safetensors"
REWARD = "Environment/Cumulative Reward"


def config(**entry):
    hyperparameters = {
        "batch_size": 80,
        "buffer_size": 320,
        "learning_rate": 0.01,
        "learning_rate_schedule": "constant",
    }
    network = {"hidden_units": 8, "num_layers": 1, "normalize": True}
    usual = {"hyperparameters": hyperparameters, "network_settings": network, "max_steps": 10**12, "summary_freq": 400}
    return {"default_settings": usual | entry}


def build(plan=None, name="Game"):
    words = [sys.executable, rogue.__file__, "--plan", json.dumps(plan or {})]
    return script(f"{name}.x86_64", f'exec {shlex.join(words)} "$@"')


def train_with(port, play, entry=(), **flags):
    """The run, and the result of `play`, which takes the Editor's place."""
    editor = in_background(play)
    flags["callbacks"] = [lambda _: editor.done() and bool(editor.exception())]
    return jaxagents.learn(config(**dict(entry)), base_port=port, seed=0, **flags), editor.result(30)


@contextlib.contextmanager
def trainer(*flags, settings=None, ulimit=None, **options):
    """In a process of its own, with both streams in one pipe."""
    path = Path(f"config-{len(list(Path().glob('config-*')))}.yaml")
    path.write_text(settings if isinstance(settings, str) else yaml.safe_dump(settings or config()))
    command = [sys.executable, "-m", "jaxagents.train", path, *map(str, flags)]
    if ulimit:
        command = ["sh", "-c", f'ulimit {ulimit} && exec "$@"', "sh", *command]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True} | options
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return condition()


def strays():
    """Other live processes that work in this test's folder."""
    found = psutil.process_iter(["cwd", "cmdline"])
    return [p.info["cmdline"] for p in found if p.info["cwd"] == str(Path.cwd()) and p != psutil.Process()]
