"""What `check` and `init` share: the flags for a look at a scene, and printing what was seen."""

import argparse
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from jaxagents.commands.shell import ranged
from jaxagents.config.flags import PLAYING_FLAGS, add_flag
from jaxagents.errors import JaxAgentsError
from jaxagents.findings.finding import Finding, warnings_among
from jaxagents.wording import counted

if TYPE_CHECKING:
    from jaxagents.drivers.host.inspection import Inspected


def add_scene_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("playing a scene at random")
    group.add_argument("--editor", action="store_true", help="Waits for Play in the Unity Editor, instead of --env.")
    group.add_argument("--steps", type=ranged(int, 1), help="Of each behavior. Default: 6000, or 20 s if that is less.")
    for key in PLAYING_FLAGS:
        add_flag(group, key)


def names_a_scene(args: argparse.Namespace) -> bool:
    if args.editor and "env_path" in args:
        raise JaxAgentsError("--editor and --env both name a scene. Give one of them.")
    return args.editor or "env_path" in args


def scene_flags(args: argparse.Namespace) -> dict[str, Any]:
    """Returns the flags that were typed. `--editor` beats a build that the config names."""
    return {key: getattr(args, key) for key in PLAYING_FLAGS if key in args} | (
        {"env_path": None} if args.editor else {}
    )


def describe_population(seen: "Inspected") -> str:
    population = seen.population
    groups = " in groups" if population.grouped else ""
    teams = f" on {population.teams} teams" if population.teams > 1 else ""
    return f"{counted(population.agents, 'agent')}{groups}{teams}"


def print_scene(behaviors: Mapping[str, "Inspected"]) -> None:
    for name, seen in behaviors.items():
        print(f"\nBehavior {name}: {describe_population(seen)}, {counted(seen.steps, 'step')} at random")
        for line in seen.portrait.lines() if seen.portrait else ["No step was completed"]:
            print(f"  {line}")
    print()


def print_findings(findings: list[Finding], nothing_wrong: str) -> None:
    """They are the command's result, so all go to standard output."""
    warnings = warnings_among(findings)
    notes = [finding for finding in findings if finding not in warnings]
    for finding in (*warnings, *notes):
        print(f"[{finding.level.upper()}] {finding}\n")
    print(
        f"Found {counted(len(warnings), 'warning')} and {counted(len(notes), 'note')}." if findings else nothing_wrong
    )
