"""From settings to an algorithm. Pydantic stops here: what goes further is sizes and coefficients."""

from typing import NamedTuple

import numpy as np

from jaxagents.algos.learning import Schedule
from jaxagents.algos.ppo import PPO, Coefficients
from jaxagents.config.behavior import BehaviorSettings, PPOHyperparameters
from jaxagents.config.settings import RunSettings
from jaxagents.errors import ConfigError
from jaxagents.nets.actor import Actor
from jaxagents.nets.body import Architecture
from jaxagents.specs import BehaviorSpec, ObservationType

_SCHEDULE_ENDS = {"learning_rate": 1e-10, "epsilon": 0.1, "beta": 1e-5}  # ML-Agents' values at max_steps.


class Pace(NamedTuple):
    """When and how much an on-policy algorithm learns."""

    buffer_size: int
    batch_size: int
    num_epoch: int
    time_horizon: int

    def minibatches(self, rows: int) -> int:
        """In one epoch. The remainder is skipped, unless it is all there is."""
        return max(1, rows // self.batch_size)


class Recipe(NamedTuple):
    algorithm: PPO
    schedule: Schedule[Coefficients]
    pace: Pace


def missing_features(settings: BehaviorSettings) -> list[str]:
    """The settings that are valid, but that this version cannot train with."""
    wanted = {
        f"trainer_type: {settings.trainer_type}": settings.trainer_type != "ppo",
        "network_settings.memory": settings.network_settings.memory,
        **{f"reward_signals.{name}": name != "extrinsic" for name in settings.reward_signals},
        "self_play": settings.self_play,
        "behavioral_cloning": settings.behavioral_cloning,
    }
    return [feature for feature, used in wanted.items() if used]


def refusal(who: str, features: list[str]) -> str:
    return f"{who} uses {', '.join(features)}, which this version of jaxagents cannot train with yet."


def refusals(settings: RunSettings) -> dict[str, str]:
    """Why each part of a config that cannot train cannot, by its dotted key."""
    features = {key: missing_features(entry) for key, entry in settings.entries.items()}
    reasons = {key: refusal(key, missing) for key, missing in features.items() if missing}
    if settings.environment_parameters:
        reasons["environment_parameters"] = refusal("The config", ["environment_parameters"])
    return reasons


def refuse_early(settings: RunSettings) -> None:
    """Raises, before any player starts, if the run would be refused whichever behaviors the scene has."""
    reasons = refusals(settings)
    if reasons and ("environment_parameters" in reasons or set(reasons) == set(settings.entries)):
        raise ConfigError(" ".join(reasons.values()))


def assemble(name: str, spec: BehaviorSpec, settings: BehaviorSettings) -> Recipe:
    network, hyper, signals = settings.network_settings, settings.hyperparameters, settings.reward_signals
    missing = missing_features(settings)
    for sensor in spec.observation_specs:
        if len(sensor.shape) != 1:
            kind = "variable-length" if len(sensor.shape) == 2 else "camera or grid"
            missing.append(f"the {kind} sensor {sensor.name!r}")
        elif sensor.observation_type is ObservationType.GOAL_SIGNAL and network.goal_conditioning_type == "hyper":
            missing.append(f"the goal sensor {sensor.name!r} with goal_conditioning_type: hyper (none works)")
    if missing:
        raise ConfigError(refusal(f"Behavior {name!r}", missing))
    if not any(sensor.shape[0] for sensor in spec.observation_specs):
        raise ConfigError(f"Behavior {name!r} observes nothing. Give it a sensor, or a vector observation size.")
    if not spec.action_spec.continuous_size + spec.action_spec.discrete_size:
        raise ConfigError(f"Behavior {name!r} has no actions. Give it some in its Behavior Parameters.")
    assert isinstance(hyper, PPOHyperparameters)

    actor = Actor(spec, Architecture((network.hidden_units,) * max(1, network.num_layers), network.normalize))
    start = Coefficients(
        **{key: np.float32(getattr(hyper, key)) for key in ("learning_rate", "beta", "epsilon", "lambd")},
        gamma=np.array([signal.gamma for signal in signals.values()], np.float32),
        strength=np.array([signal.strength for signal in signals.values()], np.float32),
    )
    ends = {
        key: np.float32(end) for key, end in _SCHEDULE_ENDS.items() if getattr(hyper, f"{key}_schedule") == "linear"
    }
    return Recipe(
        PPO(actor, tuple(signals), hyper.shared_critic, network.deterministic),
        Schedule(start, start._replace(**ends)),
        Pace(hyper.buffer_size, hyper.batch_size, hyper.num_epoch, settings.time_horizon),
    )
