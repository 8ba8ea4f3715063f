"""Writes one page that shows a run or a study at a glance, or compares several runs."""

import argparse
from pathlib import Path

from jaxagents.errors import JaxAgentsError
from jaxagents.runtime.atomic import write_atomically


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "runs", nargs="+", type=Path, metavar="RUN", help="A run's folder, a folder of runs, or a study's."
    )
    parser.add_argument("-o", "--output", type=Path, default=Path("report.html"), help="Default: %(default)s.")


def run(args: argparse.Namespace) -> None:
    from jaxagents.report.page import render_page, render_study
    from jaxagents.report.stored_run import read_runs
    from jaxagents.results.study import read_study

    if args.output.suffix.lower() not in (".html", ".htm"):
        raise JaxAgentsError(f"--output is {args.output}, but the report's name should end in .html.")
    study = read_study(args.runs[0]) if len(args.runs) == 1 else None
    page = render_study(args.runs[0].resolve().name, study) if study else render_page(read_runs(args.runs))
    write_atomically(args.output, page.encode(errors="replace"))
    print(f"Wrote {args.output}. Open it in a browser.")
