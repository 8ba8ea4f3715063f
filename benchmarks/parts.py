"""Inference, each update, and whole training by both drivers, over sizes and widths, on JAX's default device."""

import argparse
import importlib.metadata
import itertools
import json
import os
import platform
from pathlib import Path
from typing import Any

import jax

from benchmarks.cases import CASES
from jaxagents import __version__


def machine() -> dict[str, Any]:
    return {
        "device": jax.devices()[0].device_kind,
        "cpu": f"{platform.machine()}, {os.cpu_count()} cores",
        "system": platform.platform(),
        "python": platform.python_version(),
        "jaxagents": __version__,
        **{name: importlib.metadata.version(name) for name in ("jax", "jaxlib", "flax", "optax")},
    }


def plot(report: dict[str, Any], path: Path) -> None:
    from matplotlib.figure import Figure

    results = report["results"]
    cases, widths = (list(dict.fromkeys(each[key] for each in results)) for key in ("case", "width"))
    figure = Figure((3.2 * len(cases) + 1, 3.8), layout="constrained")
    for axis, case in zip(figure.subplots(1, len(cases), squeeze=False)[0], cases, strict=True):
        for width in widths:
            points = [
                (each["size"], each["steps_per_s"])
                for each in results
                if (each["case"], each["width"]) == (case, width)
            ]
            axis.loglog(*zip(*points, strict=True), marker="o", label=f"2 layers of {width}")
        axis.set(title=case, xlabel="Batch or agents", ylabel="Steps per second")
        axis.legend()
    figure.suptitle("; ".join(f"{key}: {value}" for key, value in report["machine"].items()), fontsize=8, wrap=True)
    figure.savefig(path)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--widths", nargs="+", type=int, default=[128, 512], help="Default: %(default)s.")
    parser.add_argument("--sizes", nargs="+", type=int, default=[64, 1024], help="Default: %(default)s.")
    parser.add_argument("--seconds", type=float, default=2, help="To time each for. Default: %(default)s.")
    parser.add_argument("--output", type=Path, default=Path("results/benchmarks"), help="Default: %(default)s.")
    args = parser.parse_args(argv)
    args.output.mkdir(parents=True, exist_ok=True)
    report: dict[str, Any] = {"machine": machine(), "results": []}
    for case, width, size in itertools.product(args.cases, args.widths, args.sizes):
        compilation, rate = CASES[case](width, size, args.seconds)
        result = {
            "case": case,
            "width": width,
            "size": size,
            "compile_s": round(compilation, 2),
            "steps_per_s": round(rate),
        }
        print(json.dumps(result), flush=True)
        report["results"].append(result)
        (args.output / "benchmarks.json").write_text(json.dumps(report, indent=2), encoding="utf-8")
    plot(report, args.output / "benchmarks.png")


if __name__ == "__main__":
    main()
