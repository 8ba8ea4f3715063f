"""Exports an easy, a medium and a hard model of a run, with their measured scores."""

import argparse
from pathlib import Path

from jaxagents.commands.evaluate import add_measuring_arguments, measure


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="RUN", help="A run's folder.")
    parser.add_argument("-o", "--output", type=Path, help="The folder for the models. Default: the behavior's tiers/.")
    add_measuring_arguments(parser)


def run(args: argparse.Namespace) -> None:
    from jaxagents.api.tiers import export_tiers

    measure(args, export_tiers, args.folder, output=args.output)
