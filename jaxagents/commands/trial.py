"""The process of one trial of `tune`. It reads a job from standard input, and writes its progress as lines of JSON."""

import importlib
import json
import os
import sys
import threading
import time
from typing import Any

import psutil

from jaxagents.commands.shell import keep_compilations, load_plugins, trainer_process
from jaxagents.errors import JaxAgentsError

_WATCH_SECONDS = 0.25


def main() -> None:
    order = json.load(sys.stdin)
    threading.Thread(target=_end_with, args=(psutil.Process(order["parent"]),), daemon=True).start()
    keep_compilations()
    with trainer_process():
        importlib.import_module("jaxagents.api.running")
        from jaxagents.tuning.trial import Job, run_trial

    def say(**message: Any) -> None:
        sys.stdout.write(f"\n{order['mark']}{json.dumps(message)}\n")  # A plugin may have left a line unfinished.
        sys.stdout.flush()

    job = Job(**order["job"])
    try:
        load_plugins(job.plugins)
        say(score=run_trial(job, lambda part, value: say(part=part, value=value)))
    except (JaxAgentsError, OSError) as error:
        say(error=str(error))


def _end_with(parent: psutil.Process) -> None:
    """Ends this process once the study's has gone, however that died. Each player's guard then ends the player."""
    try:
        while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
            time.sleep(_WATCH_SECONDS)
    finally:
        os._exit(1)


if __name__ == "__main__":
    main()
