"""Validates a config, applies Unity's loading rules to a model, or describes recordings."""

import argparse
from pathlib import Path

from jaxagents.errors import JaxAgentsError
from jaxagents.log import logger


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, help="A YAML config, an .onnx model, or a .demo file or a folder of them.")
    parser.add_argument("--resolved", action="store_true", help="Prints the config with every default filled in.")


def run(args: argparse.Namespace) -> None:
    suffix = args.file.suffix.lower()
    if suffix in (".safetensors", ".pt"):
        raise JaxAgentsError(f"{args.file} is a checkpoint, but check reads configs, .onnx models and .demo files.")
    if suffix not in (".onnx", ".demo") and not args.file.is_dir():
        _check_config(args.file, args.resolved)
    elif args.resolved:
        raise JaxAgentsError("--resolved is for configs, not for models or recordings.")
    else:
        (_check_model if suffix == ".onnx" else _check_recordings)(args.file)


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


def _check_recordings(path: Path) -> None:
    from jaxagents.env.unity.demo_reader import demo_files, read_demo

    for file in demo_files(path):
        print(f"{file}\n{read_demo(file).describe()}")
