"""From a config and flags to the settings of a run."""

import copy
import os
import random
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

from jaxagents.config import overrides
from jaxagents.config.auto import given_values
from jaxagents.config.behavior import AUTO, TRAINERS, BehaviorSettings
from jaxagents.config.block import Block, suggestion
from jaxagents.config.flags import FLAGS, OF_BEHAVIORS
from jaxagents.config.settings import RunSettings
from jaxagents.config.yaml_file import read_yaml
from jaxagents.errors import ConfigError
from jaxagents.log import logger

Config: TypeAlias = str | os.PathLike[str] | Mapping[str, Any] | RunSettings | None


def builtin_config(task: str) -> Path:
    """Our tuned config for a built-in task. A wheel holds `configs/` inside the package, and a checkout beside it."""
    package = Path(__file__).parents[1]
    return (package if (package / "configs").is_dir() else package.parent) / "configs" / f"{task}.yaml"


def read_config(config: Config) -> Block:
    """Returns what a config says, unchecked, as a copy that may be changed."""
    if isinstance(config, RunSettings):
        config = config.model_dump() | ({"tune": given_values(config.tune)} if config.tune else {})
    if config is None or isinstance(config, Mapping):
        return copy.deepcopy(Block.of(config or {}))
    if Path(config).suffix.lower() in (".demo", ".onnx", ".safetensors"):
        raise ConfigError(f"{config} is not a YAML config. Check the order of the arguments.")
    return read_yaml(Path(config))


def load_settings(config: Config, flags: Mapping[str, Any] | None = None) -> RunSettings:
    """Resolves a config under `flags`: settings by their YAML keys, `auto`, `deterministic`, `max_steps` and `set`."""
    flags = dict(flags or {})
    auto = flags.pop("auto", False)
    if config is None:
        if not auto:
            logger.warning(
                "No config was given, so every behavior trains with PPO's default settings. With --auto it would "
                "probably learn in fewer steps, and 'jaxagents init' writes a config that suits the scene."
            )
        config = {"default_settings": {}}
    block = read_config(config)
    if auto:
        _make_all_auto(block)
    if (max_steps := flags.pop("max_steps", None)) is not None:
        overrides.apply(block, "max_steps", max_steps, "--max-steps")
    for key, value in overrides.as_mapping(flags.pop("set", None)).items():
        overrides.apply(block, key, value, "--set")
    deterministic = flags.pop("deterministic", False)
    for key, value in flags.items():
        if key not in FLAGS:
            fix = suggestion(key, [*FLAGS, *OF_BEHAVIORS]) or " A behavior's settings belong in the config, or in set."
            raise ConfigError(f"There is no flag {key!r}.{fix}")
        section, spellings, _ = FLAGS[key]
        target = block
        if section:
            target = block[section] = block.child(section)
        target[key], target.places[key] = value, spellings[0]
    settings = _settle_start(RunSettings.model_validate(block), flags)
    return _all_deterministic(settings) if deterministic else settings


def with_seed(settings: RunSettings) -> RunSettings:
    """Draws one, unless the settings have one."""
    if settings.env_settings.seed != -1:
        return settings
    drawn = settings.env_settings.model_copy(update={"seed": random.SystemRandom().randrange(10_000)})
    return settings.model_copy(update={"env_settings": drawn})


def _settle_start(settings: RunSettings, flags: Mapping[str, Any]) -> RunSettings:
    """Chooses between resuming and initialising. Resuming wins, unless only the other was typed."""
    start = settings.checkpoint_settings
    resume, initialize_from = start.resume or start.load_model, start.initialize_from
    if resume and initialize_from:
        if "initialize_from" in flags and not (flags.get("resume") or flags.get("load_model")):
            logger.warning(f"Starting from run {initialize_from!r}: --initialize-from beats the config's 'resume'.")
            resume = False
        else:
            logger.warning(f"Resuming, so initialize_from ({initialize_from!r}) has no effect.")
            initialize_from = None
    if resume and start.force:
        logger.warning("Resuming, so force has no effect.")
    settled = {
        "resume": resume,
        "force": start.force and not resume,
        "initialize_from": initialize_from,
        "load_model": False,
        "train_model": False,
    }
    return settings.model_copy(update={"checkpoint_settings": start.model_copy(update=settled)})


def _make_all_auto(block: Block) -> None:
    """Gives `trainer_type: auto` to every entry, and to the behaviors that the config does not list."""
    if AUTO in TRAINERS:
        raise ConfigError("--auto cannot be used with a plugin that registers a trainer named 'auto'. Rename that.")
    if block.get("default_settings") is None:
        block["default_settings"] = Block(path="default_settings", place=block.place)
    elif (defaults := block.child("default_settings")).get("trainer_type") != AUTO:
        # Without the flag, these defaults would give every behavior the scene's rewards.
        defaults.setdefault("reward_signals", Block.of({"extrinsic": {}}, defaults.path_to("reward_signals")))
    behaviors = block.child("behaviors")
    for entry in (block.child("default_settings"), *map(behaviors.child, behaviors)):
        entry["trainer_type"] = AUTO


def _all_deterministic(settings: RunSettings) -> RunSettings:
    def switched(entry: BehaviorSettings) -> BehaviorSettings:
        network = entry.network_settings.model_copy(update={"deterministic": True})
        return entry.model_copy(update={"network_settings": network})

    behaviors = {name: switched(entry) for name, entry in settings.behaviors.items()}
    defaults = settings.default_settings and switched(settings.default_settings)
    return settings.model_copy(update={"behaviors": behaviors, "default_settings": defaults})
