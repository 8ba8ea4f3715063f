"""Searches for a behavior's settings, and writes the best config."""

import argparse
from pathlib import Path

from jaxagents.commands.shell import ranged
from jaxagents.config.flags import PLUGIN_HELP, TUNING_FLAGS, add_flag, add_override_flags

_OPTIONS = "trials", "hours", "output", "behavior", "parallel", "reruns", "episodes", "against", "storage"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", nargs="?", help="A trainer config. Its 'tune:' section can say what to search.")
    parser.add_argument("--trials", type=ranged(int, 2), help="In the whole study. Default: 20, or as --hours allows.")
    parser.add_argument("--hours", type=ranged(float, 0), help="Begins no trial that would take it past this time.")
    parser.add_argument("-o", "--output", type=Path, help="Where to write the best config, besides the study's folder.")
    parser.add_argument("--behavior", help="Which to tune, if the scene has several.")
    parser.add_argument("--parallel", type=ranged(int, 1), help="Trials at once. Default: as the cores allow, up to 4.")
    parser.add_argument("--reruns", type=ranged(int, 2), default=3, help="Fresh seeds for each leader. Default: 3.")
    parser.add_argument("--episodes", type=ranged(int, 2), default=100, help="That score a trial. Default: 100.")
    parser.add_argument(
        "--against", action="append", default=[], metavar="POLICY", help="A fixed opponent. Can be repeated."
    )
    parser.add_argument("--storage", metavar="URL", help="A database of Optuna's, for several machines to share.")
    parser.add_argument("--run-id", help="Names the study and its folder. Default: tune.")
    parser.add_argument("--auto", action="store_true", help="Tunes what auto chooses.")
    parser.add_argument("--plugin", action="append", help=PLUGIN_HELP)
    add_override_flags(parser)
    for key in TUNING_FLAGS:
        if key != "run_id":
            add_flag(parser, key)


def run(args: argparse.Namespace) -> None:
    from jaxagents.tuning.tune import tune

    keys = *_OPTIONS, *TUNING_FLAGS, "auto", "max_steps", "set"
    print(tune(args.config, plugins=args.plugin or (), **{key: getattr(args, key) for key in keys if key in args}))
