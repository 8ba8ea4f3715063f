"""Plays a trained policy, and reports its mean return."""

import argparse
from pathlib import Path

from jaxagents.commands.record import add_playing_arguments
from jaxagents.config.flags import PLAYING_FLAGS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_playing_arguments(parser, episodes=100)
    parser.add_argument("--realtime", action="store_true", help="Runs Unity at its normal speed.")
    parser.add_argument("--gif", type=Path, help="For a built-in task, writes a film of one episode.")


def run(args: argparse.Namespace) -> None:
    from jaxagents.api.evaluation import evaluate

    keys = "behavior", "deterministic", "realtime", "gif", *PLAYING_FLAGS
    print(evaluate(args.policy, None, args.episodes, **{key: getattr(args, key) for key in keys if key in args}))
