"""`python -m jaxagents`: every command by its name."""

import argparse
import sys

from jaxagents import train
from jaxagents.commands import (
    check,
    clone,
    evaluate,
    export,
    init,
    load_from_hf,
    player,
    push_to_hf,
    record,
    report,
    tiers,
    tune,
)
from jaxagents.commands.shell import command, import_jax, keep_compilations, load_plugins
from jaxagents.version import __version__

_COMMANDS = {
    "init": init,
    "check": check,
    "report": report,
    "export": export,
    "evaluate": evaluate,
    "tiers": tiers,
    "tune": tune,
    "record": record,
    "clone": clone,
    "player": player,
    "push-to-hf": push_to_hf,
    "load-from-hf": load_from_hf,
}
_MAY_DO_WITHOUT_JAX = {"check", "report", "push-to-hf", "load-from-hf"}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m jaxagents", description="Unity ML-Agents' trainers in JAX.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    commands.add_parser("train", help="The same as python -m jaxagents.train.")
    for name, module in _COMMANDS.items():
        module.add_arguments(own := commands.add_parser(name, help=module.__doc__, description=module.__doc__))
        own.set_defaults(run=module.run)
    return parser


def main(argv: list[str] | None = None) -> None:
    argv = sys.argv[1:] if argv is None else argv
    if argv[:1] == ["train"]:
        return train.main(argv[1:])
    args = _parser().parse_args(argv)
    with command():
        keep_compilations()
        if argv[0] not in _MAY_DO_WITHOUT_JAX or getattr(args, "plugin", None):
            import_jax()
        load_plugins(getattr(args, "plugin", None))
        args.run(args)


if __name__ == "__main__":
    main()
