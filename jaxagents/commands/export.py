"""Writes an ONNX model from a checkpoint."""

import argparse
from pathlib import Path

from jaxagents.config.flags import PLUGIN_HELP
from jaxagents.errors import JaxAgentsError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("checkpoint", type=Path, help="A checkpoint, or a folder that holds one behavior's.")
    parser.add_argument("-o", "--output", type=Path, help="By default, beside the checkpoint and named after it.")
    parser.add_argument(
        "--unity-package",
        metavar="VERSION",
        help="The game's version of com.unity.ml-agents, which matters with a buffer sensor. Default: as it trained.",
    )
    parser.add_argument("--plugin", action="append", help=PLUGIN_HELP)


def run(args: argparse.Namespace) -> None:
    from jaxagents.results.checkpoint import Checkpoint
    from jaxagents.results.folder import behaviors_in, saved_checkpoints
    from jaxagents.results.saving import export

    source = args.checkpoint
    if source.is_dir():
        found = [paths[0] for paths in (saved_checkpoints(source), *behaviors_in(source).values()) if paths]
        if len(found) != 1:
            raise JaxAgentsError(f"Name one checkpoint. {source} holds: {', '.join(map(str, found)) or 'none'}.")
        (source,) = found
    export(Checkpoint.read(source), args.output or source.with_suffix(".onnx"), args.unity_package)
