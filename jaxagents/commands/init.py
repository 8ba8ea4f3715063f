"""Looks at a scene, and writes a short config that suits it."""

import argparse
import re
import textwrap
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxagents.commands import looking
from jaxagents.config import schema
from jaxagents.config.behavior import AUTO
from jaxagents.config.flags import command_line
from jaxagents.config.load import load_settings, with_seed
from jaxagents.errors import JaxAgentsError
from jaxagents.runtime.atomic import write_atomically

if TYPE_CHECKING:
    from jaxagents.drivers.host.inspection import Inspected

_STEPS = {"nsac": 300_000, "ppo": 1_000_000, "poca": 2_000_000}  # A replay needs the fewest.
_STEPS_OF_SELF_PLAY = 5_000_000
_WORDS_OF_YAML = "null", "true", "false", "yes", "no", "on", "off", "y", "n"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", type=Path, default=Path("config.yaml"), help="Default: %(default)s.")
    parser.add_argument("--force", action="store_true", help="Replaces the output if it exists.")
    looking.add_scene_arguments(parser)


def run(args: argparse.Namespace) -> None:
    from jaxagents.drivers.host.inspection import inspect_scene

    if not looking.names_a_scene(args):
        raise JaxAgentsError("Name the scene to look at: a build with --env, or the Unity Editor with --editor.")
    if args.output.suffix.lower() not in (".yaml", ".yml"):
        raise JaxAgentsError(f"--output is {args.output}, but a config's name should end in .yaml.")
    if args.output.exists() and not args.force:
        raise JaxAgentsError(f"{args.output} exists. Choose another --output, or replace it with --force.")
    flags = looking.scene_flags(args)
    settings = with_seed(load_settings({"default_settings": {"trainer_type": AUTO}}, flags))
    behaviors = inspect_scene(settings, set(flags), args.steps)
    write_atomically(args.output, config_for(behaviors).encode())
    looking.print_scene(behaviors)
    looking.print_findings(
        [finding for seen in behaviors.values() for finding in seen.findings], "Found nothing wrong."
    )
    typed: dict[str, Any] = {key: value for key, value in flags.items() if value is not None and key != "seed"}
    print(f"Wrote {args.output}. To train:\n    {command_line({'config': args.output, 'run_id': 'first', **typed})}")


def config_for(behaviors: Mapping[str, "Inspected"]) -> str:
    lines = [
        f"# yaml-language-server: $schema={schema.PATH.absolute().as_uri()}",
        "# With the line above, editors complete the settings. Whatever you add here wins over what auto would choose.",
        "behaviors:",
    ]
    for name, seen in behaviors.items():
        lines.append(f"  {_as_key(name)}:")
        lines += [f"    {line}" for line in _entry(seen)]
    return "\n".join(lines) + "\n"


def _entry(seen: "Inspected") -> Iterator[str]:
    sensors = ", ".join(f"{sensor.name!r} {list(sensor.shape)}" for sensor in seen.spec.observation_specs)
    scene = f"The scene has {looking.describe_population(seen)}. Sensors: {sensors}. Actions: {seen.spec.action_spec}."
    yield from textwrap.wrap(scene, 112, initial_indent="# ", subsequent_indent="# ")
    trainer = seen.settings.trainer_type
    plays_itself = seen.settings.self_play is not None
    yield f"trainer_type: auto  # Here that means {trainer}{' with self-play' if plays_itself else ''}."
    steps = _STEPS_OF_SELF_PLAY if plays_itself else _STEPS[trainer]
    yield f"max_steps: {steps}  # A first guess. If the return is still rising at the end, raise it for a new run."
    if not plays_itself:
        yield "# target_return: 1.0  # Ends the run once the mean return is this high."
    yield "# network_settings: {memory: {}}  # Only if the agent must remember what it no longer sees."
    if any(finding.kind in ("no-reward", "reward-constant") for finding in seen.findings):
        yield "# Random play found nothing that pays. If the reward is only hard to find, this helps:"
        yield "# reward_signals: {extrinsic: {}, curiosity: {strength: 0.02}}"


def _as_key(name: str) -> str:
    """Returns a Behavior Name in the form that every YAML reader takes for just that text."""
    if re.fullmatch(r"(?!0)\d*[A-Za-z]{2}[\w-]*( [\w-]+)*", name, re.ASCII) and name.lower() not in _WORDS_OF_YAML:
        return name
    escaped = (each if each.isprintable() and each not in '"\\' else f"\\U{ord(each):08x}" for each in name)
    return f'"{"".join(escaped)}"'
