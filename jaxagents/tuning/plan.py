"""What all trials of a study have in common, and the job of each."""

import functools
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jaxagents.config.auto import given_values
from jaxagents.config.behavior import BehaviorSettings
from jaxagents.config.block import Block, suggestion
from jaxagents.config.load import load_settings
from jaxagents.config.overrides import as_mapping
from jaxagents.config.search import Space
from jaxagents.config.settings import RunSettings
from jaxagents.drivers.host.inspection import Inspected
from jaxagents.env.unity.protocol import BASE_PORT
from jaxagents.errors import ConfigError
from jaxagents.log import silenced
from jaxagents.results.folder import run_folder
from jaxagents.tuning.space import faults_of, usual_space
from jaxagents.tuning.trial import PARTS, Job

_OF_A_SITTING = {"resume": False, "force": True, "inference": False}


@dataclass(frozen=True)
class Plan:
    config: Block  # As it was when the study began, however the file is edited meanwhile.
    flags: dict[str, Any]
    behavior: str
    chosen: BehaviorSettings  # That behavior's settings, with what auto would choose.
    episodes: int
    plugins: list[str]
    opponents: tuple[str, ...]

    def settings(self, changes: Mapping[str, Any], flags: Mapping[str, Any] | None = None) -> RunSettings:
        """Returns the config under the flags, with these changes to the behavior's entry."""
        flags = self.flags if flags is None else flags
        own = {f"behaviors.{self.behavior}.{key}": value for key, value in changes.items()}
        with silenced():
            return load_settings(self.config, {**flags, "set": as_mapping(flags.get("set")) | own})

    @functools.cached_property
    def folder(self) -> Path:
        return run_folder(self.settings({}).checkpoint_settings).path

    @functools.cached_property
    def space(self) -> Space:
        return self.settings({}).tune or usual_space(self.chosen)

    @property
    def needs_opponents(self) -> bool:
        return bool(self.chosen.self_play) and not self.opponents

    @property
    def measure(self) -> str:
        return "Score against fixed opponents" if self.chosen.self_play or self.opponents else "Mean return"

    @property
    def premises(self) -> dict[str, Any]:
        """All on which a score depends, by dotted key. Plans that differ in any of it cannot share a study."""
        values = self.settings({}).model_dump(mode="json")
        env = values["env_settings"]
        premises = {key: values[key] for key in ("default_settings", "behaviors", "environment_parameters")}
        premises |= {
            "--initialize-from": values["checkpoint_settings"]["initialize_from"],
            "--behavior": self.behavior,
            "--episodes": self.episodes,
            "--env": Path(env["env_path"]).stem,  # On another machine, it may lie elsewhere and have another suffix.
            "--env-args": env["env_args"],
            "--num-areas": env["num_areas"],
            "tune": given_values(self.space),
        }
        return dict(_flattened(json.loads(json.dumps(premises))))

    def require_valid_space(self) -> None:
        """A mistake in it costs no trial."""
        faults = faults_of(
            self.space, self.chosen, lambda key, value: self.settings({key: value}).behaviors[self.behavior]
        )
        if text := "\n".join(faults):
            raise ConfigError(text)

    def job(self, name: str, changes: Mapping[str, Any], seed: int, slot: int) -> Job:
        """Describes a run in the folder `name` of the study's."""
        part = max(self.chosen.max_steps // PARTS, 1)
        pace = {"summary_freq": part}
        if self.opponents or self.settings({}).environment_parameters:  # Then checkpoints are measured on the way.
            pace |= {"checkpoint_interval": 2 * part, "even_checkpoints": False}
        settings = self.settings({**changes, **pace})
        env = settings.env_settings
        flags = {"run_id": f"{settings.checkpoint_settings.run_id}/{name}", "seed": seed % (1 << 31), **_OF_A_SITTING}
        if "base_port" in self.flags or env.base_port != BASE_PORT:  # Otherwise each player finds a free one.
            flags["base_port"] = env.base_port + 2 * env.num_envs * slot
        config = settings.model_dump(mode="json")
        return Job(config, flags, self.behavior, self.chosen.max_steps, self.episodes, [*self.opponents], self.plugins)


def _flattened(values: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        yield from _flattened(value, f"{prefix}{key}.") if isinstance(value, dict) else [(f"{prefix}{key}", value)]


def behavior_to_tune(scene: Mapping[str, Inspected], named: str | None) -> str:
    if named is None and len(scene) == 1:
        return next(iter(scene))
    if named is None or named not in scene:
        fix = suggestion(named or "", scene)
        raise ConfigError(f"Choose the behavior to tune with --behavior. The scene has: {', '.join(scene)}.{fix}")
    return named
