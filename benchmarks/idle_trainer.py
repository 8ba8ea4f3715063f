"""A trainer that costs nothing: it reads one report, and then sends the same reply to every other unread."""

import argparse
import contextlib

from jaxagents.config.load import load_settings
from jaxagents.env.source import Reply
from jaxagents.env.unity import codec
from jaxagents.env.unity.connection import Connection
from jaxagents.env.unity.inbox import Inbox
from jaxagents.env.unity.launcher import Launch

_PATIENCE = 60


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.idle_trainer", description=__doc__)
    parser.add_argument("config")
    parser.add_argument("--env", required=True)
    parser.add_argument("--base-port", type=int, required=True)
    args, _ = parser.parse_known_args()
    settings = load_settings(args.config).default_settings
    inbox = Inbox[tuple[Connection, bytes]]()

    def next_request() -> bytes:
        ((_, request),) = inbox.take(_PATIENCE)
        return request

    with contextlib.ExitStack() as ending:
        player = Connection(0, Launch((args.env,), args.base_port), _PATIENCE, inbox)
        ending.callback(player.end, _PATIENCE)
        while not ((report := player.receive(next_request())) and report.steps):
            if report:
                player.send(Reply({}, reset=True))
        ((name, (deciding, _)),) = report.steps.items()
        reply = codec.encode_reply(Reply({name: player.specs[name].action_spec.empty_action(len(deciding))}))
        for _ in range(settings.max_steps // len(deciding) if settings else 0):
            player.answer(reply)
            next_request()


if __name__ == "__main__":
    main()
