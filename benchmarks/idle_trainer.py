"""A trainer that costs nothing: it reads one report, and then sends the same reply to every other unread."""

import argparse
import contextlib
import queue

from jaxagents.config.load import load_settings
from jaxagents.env.source import Reply
from jaxagents.env.unity import codec
from jaxagents.env.unity.connection import Connection
from jaxagents.env.unity.launcher import Launch

_PATIENCE = 60


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.idle_trainer", description=__doc__)
    parser.add_argument("config")
    parser.add_argument("--env", required=True)
    parser.add_argument("--base-port", type=int, required=True)
    args, _ = parser.parse_known_args()
    settings, requests = load_settings(args.config).default_settings, queue.SimpleQueue[bytes]()
    with contextlib.ExitStack() as ending:
        player = Connection(0, Launch((args.env,), args.base_port), _PATIENCE, lambda _, data: requests.put(data))
        ending.callback(player.end, _PATIENCE)
        while not ((report := player.receive(requests.get(timeout=_PATIENCE))) and report.steps):
            if report:
                player.send(Reply({}, reset=True))
        ((name, (deciding, _)),) = report.steps.items()
        reply = codec.encode_reply(Reply({name: player.specs[name].action_spec.empty_action(len(deciding))}))
        for _ in range(settings.max_steps // len(deciding) if settings else 0):
            player.answer(reply)
            requests.get(timeout=_PATIENCE)


if __name__ == "__main__":
    main()
