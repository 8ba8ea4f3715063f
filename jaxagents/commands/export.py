"""Writes an ONNX model from a checkpoint."""

import argparse
from pathlib import Path

from jaxagents.errors import JaxAgentsError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("checkpoint", type=Path, help="A checkpoint, or a folder that holds one behavior's.")
    parser.add_argument("-o", "--output", type=Path, help="By default, beside the checkpoint and named after it.")


def run(args: argparse.Namespace) -> None:
    from jaxagents.run.checkpoint import Checkpoint
    from jaxagents.run.folder import behaviors_in, saved_checkpoints
    from jaxagents.run.saving import export

    source = args.checkpoint
    if source.is_dir():
        found = [paths[0] for paths in (saved_checkpoints(source), *behaviors_in(source).values()) if paths]
        if len(found) != 1:
            raise JaxAgentsError(f"Name one checkpoint. {source} holds: {', '.join(map(str, found)) or 'none'}.")
        (source,) = found
    export(Checkpoint.read(source), args.output or source.with_suffix(".onnx"))
