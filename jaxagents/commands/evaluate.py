"""Plays a trained policy and reports its return, plays it against another, or ranks several."""

import argparse
import contextlib
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from jaxagents.commands.record import add_playing_arguments
from jaxagents.config.flags import PLAYING_FLAGS, keep_abbreviations
from jaxagents.config.overrides import as_mapping
from jaxagents.errors import JaxAgentsError
from jaxagents.results.folder import matching_paths


def add_measuring_arguments(parser: argparse.ArgumentParser) -> None:
    add_playing_arguments(parser, episodes=100)
    parser.add_argument("--same-env", action="store_true", help="Starts the build that the run trained on.")
    parser.add_argument(
        "--parameter", action="append", metavar="NAME=VALUE", help="Sends an environment parameter. Can be repeated."
    )
    parser.add_argument("--realtime", action="store_true", help="Runs Unity at its normal speed.")
    parser.add_argument("--json", action="store_true", help="Prints the result as JSON, and all else as errors are.")


def measure(args: argparse.Namespace, function: Callable[..., Any], *policies: Any, **options: Any) -> None:
    """Calls `evaluate` or one of its kin with the arguments above, and prints the result."""
    keys = "episodes", "behavior", "deterministic", "realtime", "same_env", *PLAYING_FLAGS
    options |= {key: getattr(args, key) for key in keys if key in args}
    with contextlib.redirect_stdout(sys.stderr if args.json else sys.stdout):
        result = function(*policies, environment_parameters=as_mapping(args.parameter, "--parameter"), **options)
    print(json.dumps(result.as_json(), indent=2) if args.json else result)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "policy", nargs="+", type=Path, help="A run's folder, a checkpoint, or an .onnx model. Several are ranked."
    )
    one_of = parser.add_mutually_exclusive_group()
    one_of.add_argument("--against", type=Path, metavar="POLICY", help="Plays it against this one, from both sides.")
    one_of.add_argument("--checkpoints", action="store_true", help="Ranks the policies that the run has kept.")
    one_of.add_argument("--gif", type=Path, help="For a built-in task, writes a film of one episode.")
    add_measuring_arguments(parser)
    keep_abbreviations(parser, "seed", "--s")
    keep_abbreviations(parser, "capture_frame_rate", "--c")


def run(args: argparse.Namespace) -> None:
    from jaxagents.api.evaluation import evaluate
    from jaxagents.api.matches import compare
    from jaxagents.api.ranking import rank

    policies = [match for path in args.policy for match in matching_paths(path)]
    if len(policies) > 1 and (args.against or args.checkpoints or args.gif):
        raise JaxAgentsError("--against, --checkpoints and --gif take one policy. Leave them out to rank several.")
    if args.against:
        measure(args, compare, policies[0], args.against)
    elif args.checkpoints or len(policies) > 1:
        measure(args, rank, policies[0] if args.checkpoints else policies)
    else:
        measure(args, evaluate, policies[0], gif=args.gif)
