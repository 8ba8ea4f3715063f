"""Writes one page that shows a run at a glance, or compares several."""

import argparse
from pathlib import Path

from jaxagents.errors import JaxAgentsError
from jaxagents.runtime.atomic import write_atomically


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", type=Path, metavar="RUN", help="A run's folder, or a folder of runs.")
    parser.add_argument("-o", "--output", type=Path, default=Path("report.html"), help="Default: %(default)s.")


def run(args: argparse.Namespace) -> None:
    from jaxagents.report.page import render_page
    from jaxagents.report.stored_run import read_runs

    if args.output.suffix.lower() not in (".html", ".htm"):
        raise JaxAgentsError(f"--output is {args.output}, but the report's name should end in .html.")
    write_atomically(args.output, render_page(read_runs(args.runs)).encode(errors="replace"))
    print(f"Wrote {args.output}. Open it in a browser.")
