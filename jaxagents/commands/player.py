"""Serves a built-in task to a trainer, as a Unity player would."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("task", help="Such as 3DBall.")
    parser.add_argument("--mlagents-port", type=int, default=5004, help="Default: the Editor's, %(default)s.")
    for flag, count in (("-nographics", 0), ("-batchmode", 0), ("-logFile", 1)):  # Trainers pass these to any player.
        parser.add_argument(flag, action="store" if count else "store_true", help=argparse.SUPPRESS)


def run(args: argparse.Namespace) -> None:
    import jax

    from jaxagents.env.builtin import find_task
    from jaxagents.env.builtin.environment import BuiltinEnvironment
    from jaxagents.env.unity.player import play

    jax.config.update("jax_platforms", "cpu")  # Any accelerator is the trainer's.
    task = find_task(args.task)
    play(lambda seed, num_areas: BuiltinEnvironment(task, seed, num_areas), args.mlagents_port)
