"""Measures every figure in docs/performance.md and docs/auto.md, and writes the tables and plots. Not for Windows."""

import argparse
import importlib.metadata
import os
import platform
from pathlib import Path

import jax

from benchmarks import over_grpc
from benchmarks.bench import Bench
from benchmarks.beside_rejax import device
from benchmarks.beside_sb3 import gymnasium
from benchmarks.branches import branches
from benchmarks.commands import commands
from benchmarks.compilation import compilation
from benchmarks.findings import findings
from benchmarks.learning import ablations, learning
from benchmarks.parts import parts
from benchmarks.teams import teams
from jaxagents import __version__
from jaxagents.log import logger
from jaxagents.runtime.process import dispatch_inline

_OF_SPEED = over_grpc.speed, over_grpc.players, over_grpc.threaded, device, teams, parts, branches, over_grpc.curves
_OF_PYTHON = gymnasium, compilation, commands
SECTIONS = {each.__name__: each for each in (*_OF_SPEED, *_OF_PYTHON, findings, learning, ablations)}


def machine() -> str:
    versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in ("jax", "flax", "optax"))
    hardware = f"{jax.devices()[0].device_kind}, {platform.machine()}, {os.cpu_count()} cores"
    return f"{hardware}; {platform.platform()}; Python {platform.python_version()}, jaxagents {__version__}, {versions}"


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("--peer", type=_program, help="The path of mlagents-learn 1.1.0.")
    parser.add_argument("--rejax", type=_program, help="A Python that has rejax 0.1.3, gymnax 0.0.9 and jax 0.10.2.")
    parser.add_argument("--sb3", type=_program, help="A Python that has Stable-Baselines3.")
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=list(SECTIONS), help="Default: all.")
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3], help="Default: %(default)s.")
    parser.add_argument("--scale", type=float, default=1.0, help="Multiplies the length of every measurement.")
    parser.add_argument("--output", type=Path, default=Path("results/benchmarks"), help="Default: %(default)s.")
    parser.add_argument("--resume", action="store_true", help="Keeps the runs over gRPC that --output holds already.")
    args = parser.parse_args(argv)
    if args.scale <= 0:
        parser.error("--scale must be above 0.")
    if (args.output / "runs").exists() and not args.resume:
        parser.error(f"{args.output} holds earlier runs. Give another --output, or --resume to go on from them.")
    try:
        args.output.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.error(f"--output cannot be made: {error}")
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(args.output.absolute() / "compiled")  # So a first run is one.
    dispatch_inline()  # As on the command line.
    logger.setLevel("ERROR")
    bench = Bench(args.output, args.peer, args.rejax, args.seeds, args.scale, args.sb3)
    for name in args.only:
        print(tables := SECTIONS[name](bench), end="\n\n", flush=True)
        (args.output / f"{name}.md").write_text(f"{machine()}\n\n{tables}\n", encoding="utf-8")


def _program(text: str) -> Path:
    if not (Path(text).is_file() and os.access(text, os.X_OK)):
        raise argparse.ArgumentTypeError(f"{text} is not a program")
    return Path(text).absolute()


if __name__ == "__main__":
    main()
