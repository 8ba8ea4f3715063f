"""`python -m jaxagents`: the commands beside training. Each imports only what it needs, to start quickly."""

import argparse
import sys
from pathlib import Path

from jaxagents.command import command, import_safely
from jaxagents.errors import JaxAgentsError
from jaxagents.log import logger
from jaxagents.version import __version__


def _check(args: argparse.Namespace) -> None:
    suffix = args.file.suffix.lower()
    if suffix in (".safetensors", ".pt", ".demo"):
        raise JaxAgentsError(f"{args.file} is neither a config nor an .onnx model, which are what check reads.")
    if suffix != ".onnx":
        _check_config(args.file, args.resolved)
    elif args.resolved:
        raise JaxAgentsError("--resolved is for configs, not for models.")
    else:
        _check_model(args.file)


def _check_config(path: Path, resolved: bool) -> None:
    from jaxagents.config.load import load_settings
    from jaxagents.config.yaml_file import dump_yaml
    from jaxagents.run.preflight import obstacles

    settings = load_settings(path)
    for obstacle in obstacles(settings):
        logger.warning(obstacle)
    entries = ", ".join(f"{key} ({entry.trainer_type})" for key, entry in settings.entries.items())
    print(dump_yaml(settings.model_dump()) if resolved else f"{path} is valid. It sets: {entries or 'no behavior'}.")


def _check_model(path: Path) -> None:
    from jaxagents.export.check import check_model

    findings = check_model(path.read_bytes())
    for finding in findings:
        if not finding.fatal:
            logger.warning(f"{path}: {finding.text}")
    if faults := [finding.text for finding in findings if finding.fatal]:
        raise JaxAgentsError(f"{path} will not work in Unity. {' '.join(faults)}")
    print(f"{path} meets Unity's rules for loading a model.")


def _export(args: argparse.Namespace) -> None:
    from jaxagents.run.checkpoint import Checkpoint
    from jaxagents.run.folder import LATEST
    from jaxagents.run.saving import export

    source = args.checkpoint
    if source.is_dir():
        found = [*source.glob(LATEST), *sorted(source.glob(f"*/{LATEST}"))]
        if len(found) != 1:
            raise JaxAgentsError(f"Name one checkpoint. {source} holds: {', '.join(map(str, found)) or 'none'}.")
        (source,) = found
    output = args.output or source.with_suffix(".onnx")
    if output.suffix.lower() != ".onnx":
        raise JaxAgentsError(f"--output is {output}, but Unity only imports a file whose name ends in .onnx.")
    export(Checkpoint.read(source), output)


def _player(args: argparse.Namespace) -> None:
    import jax

    from jaxagents.env.builtin import find_task
    from jaxagents.env.builtin.environment import BuiltinEnvironment
    from jaxagents.env.unity.player import play

    jax.config.update("jax_platforms", "cpu")  # Any accelerator is the trainer's.
    task = find_task(args.task)
    play(lambda seed, num_areas: BuiltinEnvironment(task, seed, num_areas), args.mlagents_port)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m jaxagents", description="Unity ML-Agents' trainers in JAX.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    commands.add_parser("train", help="The same as python -m jaxagents.train.")

    check = commands.add_parser("check", help="Validates a config, or applies Unity's loading rules to a model.")
    check.add_argument("file", type=Path, help="A YAML config or an .onnx model.")
    check.add_argument("--resolved", action="store_true", help="Prints the config with every default filled in.")
    check.set_defaults(run=_check)

    export = commands.add_parser("export", help="Writes an ONNX model from a checkpoint.")
    export.add_argument("checkpoint", type=Path, help="A checkpoint, or a folder that holds one behavior's.")
    export.add_argument("-o", "--output", type=Path, help="By default, beside the checkpoint and named after it.")
    export.set_defaults(run=_export)

    player = commands.add_parser("player", help="Serves a built-in task to a trainer, as a Unity player would.")
    player.add_argument("task", help="Such as 3DBall.")
    player.add_argument("--mlagents-port", type=int, default=5004, help="Default: the Editor's, %(default)s.")
    for flag, count in (("-nographics", 0), ("-batchmode", 0), ("-logFile", 1)):  # Trainers pass these to any player.
        player.add_argument(flag, action="store" if count else "store_true", help=argparse.SUPPRESS)
    player.set_defaults(run=_player)
    return parser


def main(argv: list[str] | None = None) -> None:
    argv = sys.argv[1:] if argv is None else argv
    if argv[:1] == ["train"]:
        from jaxagents import train

        return train.main(argv[1:])
    args = _parser().parse_args(argv)
    with command():
        import_safely("jaxagents.env")
        args.run(args)


if __name__ == "__main__":
    main()
