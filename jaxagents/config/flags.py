"""ML-Agents' command line, derived from the settings."""

import argparse
import json
import shlex
import subprocess
import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

from pydantic.fields import FieldInfo

from jaxagents.config.block import suggestion
from jaxagents.config.settings import (
    CheckpointSettings,
    EngineSettings,
    EnvSettings,
    RunSettings,
    ScaleSettings,
    TorchSettings,
)
from jaxagents.log import logger

_SECTIONS = {
    "env_settings": EnvSettings.model_fields,
    "checkpoint_settings": CheckpointSettings.model_fields,
    "engine_settings": EngineSettings.model_fields,
    "torch_settings": TorchSettings.model_fields,
    "scale_settings": ScaleSettings.model_fields,
    "": {"debug": RunSettings.model_fields["debug"]},
}
PLUGIN_HELP = "A .py file or a module that registers your own trainers, signals or callbacks. Can be repeated."
OF_BEHAVIORS = "auto", "deterministic", "max_steps", "set"  # The flags that change the behaviors' entries.
_SPELLINGS = {
    "env_path": ("--env",),
    "load_model": ("--load",),
    "train_model": ("--train",),
    "device": ("--device", "--torch-device"),
}


class Flag(NamedTuple):
    section: str
    spellings: tuple[str, ...]
    field: FieldInfo


FLAGS = {
    key: Flag(section, _SPELLINGS.get(key, ("--" + key.replace("_", "-"),)), field)
    for section, fields in _SECTIONS.items()
    for key, field in fields.items()
}
# Those that matter when a trained policy only plays.
PLAYING_FLAGS = [key for key in (*EnvSettings.model_fields, *EngineSettings.model_fields) if "restarts" not in key]
TUNING_FLAGS = [
    *EnvSettings.model_fields,
    *EngineSettings.model_fields,
    "run_id",
    "results_dir",
    "initialize_from",
    "device",
]


def add_flag(parser: Any, key: str) -> None:
    """To a parser or one of its groups. The key is in the result only if the flag is typed."""
    _, spellings, field = FLAGS[key]
    options: dict[str, Any] = {"help": field.description or argparse.SUPPRESS, "default": argparse.SUPPRESS}
    if field.annotation is bool:
        options["action"] = "store_true"
    elif key == "env_args":
        options["nargs"] = argparse.REMAINDER
    elif field.default is not None:
        options["help"] += f" Default: {field.default}."
    parser.add_argument(*spellings, dest=key, **options)


def keep_abbreviations(parser: argparse.ArgumentParser, key: str, *abbreviations: str) -> None:
    """Keeps prefixes that were unique to a flag with a value in some release, and that a newer flag shares."""
    parser.add_argument(*abbreviations, dest=key, default=argparse.SUPPRESS, help=argparse.SUPPRESS)


def add_set_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--set",
        action="append",
        metavar="KEY=VALUE",
        default=argparse.SUPPRESS,
        help="Overrides a setting, as in hyperparameters.learning_rate=1e-3. Can be repeated.",
    )


def add_override_flags(parser: argparse.ArgumentParser) -> None:
    """Adds `--set` and `--max-steps`, whose keys are in the result only if they are typed."""
    add_set_flag(parser)
    parser.add_argument("--max-steps", metavar="N", default=argparse.SUPPRESS, help="Sets every behavior's max_steps.")


def command_line(flags: Mapping[str, Any]) -> str:
    """What `parse_flags` would read as these, quoted for this system's shell."""
    words = ["python", "-m", "jaxagents.train", *([str(flags["config"])] if flags.get("config") else [])]
    for key in sorted(flags.keys() - {"config"}, key=lambda key: (key == "env_args", key)):
        flag, value = FLAGS[key].spellings[0] if key in FLAGS else f"--{key.replace('_', '-')}", flags[key]
        if key == "set":
            typed = [f"{name}={json.dumps(value[name])}" for name in value] if isinstance(value, Mapping) else value
            words += [word for each in ([typed] if isinstance(typed, str) else typed) for word in (flag, each)]
        elif isinstance(value, bool):
            words += [flag] * value
        else:
            words += [flag, *map(str, value if isinstance(value, list | tuple) else [value])]
    return subprocess.list2cmdline(words) if sys.platform == "win32" else shlex.join(words)


def parse_flags(argv: list[str] | None, prog: str) -> dict[str, Any]:
    """`config`, and the flags that were typed, as text under their YAML keys."""
    parser = argparse.ArgumentParser(
        prog,
        usage="%(prog)s [config.yaml] [flags]",
        description="Trains the behaviors of a Unity scene. A flag beats the same setting in the YAML file.",
        argument_default=argparse.SUPPRESS,
    )
    parser.add_argument("config", nargs="?", default=None, help="An ML-Agents trainer config.")
    parser.add_argument("--auto", action="store_true", help="Chooses each behavior's trainer and its settings.")
    parser.add_argument("--deterministic", action="store_true", help="Acts without sampling, in every behavior.")
    parser.add_argument("--plugin", action="append", help=PLUGIN_HELP)
    add_override_flags(parser)
    groups = {section: parser.add_argument_group(section) if section else parser for section in _SECTIONS}
    for key, flag in FLAGS.items():
        add_flag(groups[flag.section], key)
    keep_abbreviations(parser, "seed", "--s", "--se")
    keep_abbreviations(parser, "max_lifetime_restarts", "--m", "--ma", "--max", "--max-")
    keep_abbreviations(parser, "acting_device", "--a")
    for framework in ("torch", "tensorflow"):
        parser.add_argument(f"--{framework}", action="store_true", help=argparse.SUPPRESS)
    known, unknown = parser.parse_known_args(argv)
    if unknown:
        spellings = ["--auto", "--set", "--max-steps", *(name for flag in FLAGS.values() for name in flag.spellings)]
        fix = suggestion(unknown[0].partition("=")[0], spellings)
        fix = fix or " Behaviors are set up in the YAML file, or by --set."
        parser.error(f"unrecognized arguments: {' '.join(unknown)}.{fix}")
    flags = vars(known)
    for framework in ("torch", "tensorflow"):
        if flags.pop(framework, False):
            logger.warning(f"--{framework} has no effect: jaxagents trains with JAX.")
    return flags
