"""Completing an entry with `trainer_type: auto`, by the rules or as an earlier run did."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from jaxagents.config.auto import AutoSettings
from jaxagents.config.behavior import OUR_TRAINERS, TRAINERS, BehaviorSettings, LearnedSignal
from jaxagents.config.block import Block
from jaxagents.config.settings import RunSettings
from jaxagents.errors import ConfigError
from jaxagents.log import logger
from jaxagents.results.configuration import EarlierEntry, earlier_entry, resumed_entries
from jaxagents.runtime.cluster import Cluster
from jaxagents.specs import BehaviorSpec
from jaxagents.training.auto.rules import Population, cloning_settings, pick_trainer, run_settings, usual_settings

_CHOSEN_KEYS = "trainer_type", "hyperparameters", "network_settings", "time_horizon"


class Choice(NamedTuple):
    """The complete settings of a behavior. If auto chose them, the `reason` says why."""

    settings: BehaviorSettings
    reason: str | None = None

    def announce(self, name: str) -> None:
        """Prints what auto chose in one line, and why in another."""
        if self.reason:
            logger.info(f"For {name}, auto chose {_summary(self.settings)}.")
            logger.info(f"The reason: {self.reason}.")


def choose(
    name: str,
    entry: BehaviorSettings,
    spec: BehaviorSpec,
    population: Population,
    run: RunSettings,
    cluster: Cluster | None = None,
) -> Choice:
    """Returns the entry itself, unless it is auto. Weights from an earlier run come with that run's choices."""
    if not isinstance(entry, AutoSettings):
        return Choice(entry)
    found = (cluster or Cluster()).from_leader(lambda: earlier_entry(name, entry, run))
    trainer, reason = pick_trainer(entry, spec, population)
    if found:
        earlier = EarlierEntry(*found)
        kept = _keeping(name, entry, earlier, population)
        if not earlier.resumed and kept.trainer_type != trainer and not run.checkpoint_settings.inference:
            logger.warning(
                f"{name} keeps {kept.trainer_type}, for which its first weights were made. From random weights it "
                f"would get {trainer}, because {reason}. To change, name a trainer_type."
            )
        return Choice(kept, f"it goes on from {earlier.folder}, which used these")
    if TRAINERS[trainer] is not OUR_TRAINERS[trainer]:
        raise ConfigError(f"For {name}, auto needs our {trainer}, but a plugin has that name. Rename its trainer.")
    chosen = usual_settings(trainer, entry, spec, population) | run_settings(entry, population)
    return Choice(_completed(name, entry, chosen), reason)


def kept_choices(run: RunSettings) -> dict[str, BehaviorSettings]:
    """Returns the settings of a resumed run's auto behaviors, so that those of one that is absent are not lost."""
    if not any(isinstance(entry, AutoSettings) for entry in run.entries.values()):
        return {}
    kept = {}
    for name, earlier in resumed_entries(run).items():
        if isinstance(entry := run.behaviors.get(name, run.default_settings), AutoSettings):
            kept[name] = _keeping(name, entry, earlier, Population())
    return kept


def _keeping(name: str, entry: AutoSettings, earlier: EarlierEntry, population: Population) -> BehaviorSettings:
    values = earlier.values
    if foreign := [key for key in entry.hyperparameters if key not in values["hyperparameters"]]:
        raise ConfigError(
            f"Behavior {name!r} goes on from {earlier.folder}, so auto keeps its {values['trainer_type']}, which has "
            f"no {foreign[0]}. Remove that setting, or name a trainer_type in a new run."
        )
    chosen = {key: values[key] for key in _CHOSEN_KEYS}
    chosen["network_settings"] = chosen["network_settings"] | {"deterministic": False}
    chosen["reward_signals"] = _kept_for_signals(entry, values["reward_signals"])
    chosen |= cloning_settings(values["trainer_type"], entry)
    if entry.behavioral_cloning and (cloning := values["behavioral_cloning"]):
        chosen["behavioral_cloning"] = {key: cloning[key] for key in ("num_epoch", "samples_per_update")}
    if earlier.resumed:
        chosen |= {key: values[key] for key in ("summary_freq", "self_play")}
    else:
        chosen |= run_settings(entry, population)
    return _completed(name, entry, chosen)


def _kept_for_signals(entry: AutoSettings, earlier: Mapping[str, Any]) -> dict[str, Any]:
    """Keeps only what auto could have chosen. Any strength or gamma was the user's, who may since have deleted it."""
    signals: dict[str, Any] = {}
    for name, signal in entry.reward_signals.items():
        signals[name] = {}
        if name in earlier and isinstance(signal, LearnedSignal):
            signals[name]["network_settings"] = earlier[name]["network_settings"]
        elif name in earlier and "gamma" not in signal.model_fields_set:
            signals[name]["gamma_schedule"] = earlier[name].get("gamma_schedule", "constant")
    return signals


def _completed(name: str, entry: AutoSettings, chosen: Mapping[str, Any]) -> BehaviorSettings:
    """Lays what the user wrote over what was `chosen`."""
    written = entry.model_dump() | {"trainer_type": chosen["trainer_type"]}
    return BehaviorSettings.model_validate(Block.of(written, f"behaviors.{name}").over(chosen))


def _summary(settings: BehaviorSettings) -> str:
    values = settings.hyperparameters.model_dump()
    *others, last = map(str, settings.network_settings.widths)
    widths = f"{', '.join(others)} and {last}" if others else last
    if "num_epoch" in values:
        pace = f"{values['num_epoch']} epochs over every {values['buffer_size']} steps"
    elif values["steps_per_update"] == 1:
        pace = "an update for each step"
    else:
        pace = f"an update every {values['steps_per_update']:g} steps"
    self_play = " with self_play" if settings.self_play else ""
    return f"{settings.trainer_type}{self_play}: layers of {widths}, batches of {values['batch_size']}, and {pace}"
