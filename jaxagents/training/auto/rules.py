"""The rules by which auto picks a trainer and its settings. `docs/auto.md` lists them."""

import math
from typing import Any, NamedTuple

from jaxagents.config.auto import AutoSettings, trainers_with
from jaxagents.config.behavior import LearnedSignal, NSACHyperparameters
from jaxagents.data.store import Store
from jaxagents.nets.images import SMALLEST_SIDE
from jaxagents.specs import BehaviorSpec, ObservationType
from jaxagents.training.assemble import SMALL_REPLAY_BYTES

_SMALLEST_REPLAY = 50_000  # A smaller `buffer_size` was meant for an on-policy trainer.
_LARGEST_REPLAY = 1_000_000
_STEPS_IN_FLIGHT = 96  # About so many steps may wait in open trajectories for the replay.
_SMALLEST_BUFFER = 256
_SMALLEST_SHARED_BUFFER = 2048  # Where mates or opponents decide an outcome too, each step says less.
_LARGEST_BUFFER = 16_384
_FEWEST_UPDATES = 200
_LONG_RUN = 1_000_000
_SHORTEST_HORIZON = 16
_WIDEST_HYPERNETWORK = 128  # It has the cube of its width in weights.


class Population(NamedTuple):
    """Who plays a behavior, as far as its first reports show."""

    agents: int = 0
    grouped: bool = False
    teams: int = 1
    has_rivals: bool = False  # Whether another behavior plays for another team.

    @property
    def competes(self) -> bool:
        return self.teams > 1 or self.has_rivals


def pick_trainer(entry: AutoSettings, spec: BehaviorSpec, population: Population) -> tuple[str, str]:
    """Returns a `trainer_type` that has every hyperparameter that the user set, and the reason for it."""
    wanted, reason = _best_trainer(entry, spec, population)
    possible = trainers_with(entry.hyperparameters)
    if wanted in possible:
        return wanted, reason
    if entry.network_settings.memory:
        possible = [name for name in possible if name != "nsac"] or possible
    chosen = next(name for name in ("ppo", "nsac", "sac") if name in possible)
    foreign = ", ".join(key for key in entry.hyperparameters if wanted not in trainers_with([key]))
    no_memory = ", and nsac has no memory" if chosen == "sac" and entry.network_settings.memory else ""
    return chosen, f"the config sets {foreign}, which {wanted} lacks{no_memory}. Otherwise auto would choose {wanted}"


def usual_settings(trainer: str, entry: AutoSettings, spec: BehaviorSpec, population: Population) -> dict[str, Any]:
    """Returns the settings that auto gives a behavior with this trainer, before the user's are laid over them."""
    settings = (
        _for_replay(entry, spec, population) if trainer in ("nsac", "sac") else _on_policy(entry, spec, population)
    )
    if trainer == "sac":
        settings["hyperparameters"] = {"learning_rate_schedule": "linear"}
    if trainer in ("ppo", "poca") and any(len(sensor.shape) == 3 for sensor in spec.observation_specs):
        settings["hyperparameters"] |= _for_images(trainer, entry, settings["hyperparameters"]["num_epoch"])
    settings["trainer_type"] = trainer
    settings["network_settings"] = _network(spec)
    if trainer in ("ppo", "poca"):
        settings["network_settings"] |= _for_goals(entry, spec)
    settings["reward_signals"] = _for_signals(trainer, entry, spec)
    return settings | cloning_settings(trainer, entry)


def cloning_settings(trainer: str, entry: AutoSettings) -> dict[str, Any]:
    """With a replay, cloning follows every gradient step, so it must not go through all recordings each time."""
    if trainer not in ("nsac", "sac") or not entry.behavioral_cloning:
        return {}
    batch_size = entry.behavioral_cloning.batch_size or entry.hyperparameters.get("batch_size", 128)
    return {"behavioral_cloning": {"num_epoch": 1, "samples_per_update": batch_size}}


def run_settings(entry: AutoSettings, population: Population) -> dict[str, Any]:
    """Returns the settings that auto gives a behavior whatever its trainer."""
    settings: dict[str, Any] = {"summary_freq": min(max(entry.max_steps // 100, 1000), 50_000)}
    if _plays_itself(entry, population):
        settings["self_play"] = {"team_change": max(1, min(100_000, entry.max_steps // 4))}
    return settings


def _best_trainer(entry: AutoSettings, spec: BehaviorSpec, population: Population) -> tuple[str, str]:
    ranks = {len(sensor.shape) for sensor in spec.observation_specs}
    if population.grouped:
        return "poca", "its agents play in groups, and POCA works out what each added to the group's reward"
    if _plays_itself(entry, population) or population.has_rivals:
        return "ppo", "its opponents keep changing, so old steps would mislead it"
    if entry.network_settings.memory:
        return "ppo", "it has memory, and the memories of old steps go stale"
    if 3 in ranks or 2 in ranks:
        sensor = "a camera or a grid" if 3 in ranks else "a buffer sensor"
        return "ppo", f"it has {sensor}, which makes it too slow to learn from each step many times"
    size = entry.hyperparameters.get("buffer_size", _LARGEST_REPLAY)
    if size < _SMALLEST_REPLAY and {"ppo", "nsac"} <= set(trainers_with(entry.hyperparameters)):
        return "ppo", f"the config's buffer_size of {size} is too small for a replay. Otherwise auto would choose nsac"
    return "nsac", "its agents act alone and observe only vectors, so learning from a replay needs the fewest steps"


def _plays_itself(entry: AutoSettings, population: Population) -> bool:
    return bool(entry.self_play) if "self_play" in entry.model_fields_set else population.teams > 1


def _network(spec: BehaviorSpec) -> dict[str, Any]:
    return {
        **NSACHyperparameters.network_defaults,
        "vis_encode_type": _fitting_encoder(spec),
        "goal_conditioning_type": "none",
    }


def _fitting_encoder(spec: BehaviorSpec) -> str:
    sides = [min(sensor.shape[1:]) for sensor in spec.observation_specs if len(sensor.shape) == 3]
    fitting = (name for name in ("simple", "match3") if SMALLEST_SIDE[name] <= min(sides, default=math.inf))
    return next(fitting, "fully_connected")


def _for_signals(trainer: str, entry: AutoSettings, spec: BehaviorSpec) -> dict[str, Any]:
    """A signal with a network of its own reads the same sensors as the policy, in the same scales."""
    signals: dict[str, Any] = {}
    for name, signal in entry.reward_signals.items():
        if isinstance(signal, LearnedSignal):
            signals[name] = {"network_settings": {"normalize": "exact", "vis_encode_type": _fitting_encoder(spec)}}
        elif name == "extrinsic":
            follows_episodes = trainer in ("ppo", "poca") and "gamma" not in signal.model_fields_set
            signals[name] = {"gamma_schedule": "episode"} if follows_episodes else {}
    return signals


def _for_goals(entry: AutoSettings, spec: BehaviorSpec) -> dict[str, Any]:
    """A goal that is only one more input gets drowned out. A hypernetwork's cost grows fast with its width."""
    goals = [sensor for sensor in spec.observation_specs if sensor.observation_type is ObservationType.GOAL_SIGNAL]
    if not goals or any(len(sensor.shape) == 2 for sensor in goals):  # A list of entities cannot steer one.
        return {}
    network = entry.network_settings
    if network.goal_conditioning_type == "none":
        return {}
    if {"hidden_units", "num_layers"} & network.model_fields_set:
        return {"goal_conditioning_type": "hyper"} if max(network.widths) <= _WIDEST_HYPERNETWORK else {}
    return {"goal_conditioning_type": "hyper", "hidden_units": [128, 32, 32]}


def _for_replay(entry: AutoSettings, spec: BehaviorSpec, population: Population) -> dict[str, Any]:
    """Steps reach the replay when their trajectory closes, so with many agents the trajectories must be short."""
    rows_that_can_be_saved = SMALL_REPLAY_BYTES // Store(spec).rows.row_bytes
    hyperparameters: dict[str, Any] = {
        "buffer_size": max(_SMALLEST_REPLAY, min(_LARGEST_REPLAY, rows_that_can_be_saved // 1000 * 1000)),
        "buffer_init_steps": min(NSACHyperparameters().buffer_init_steps, entry.max_steps // 10),
        "learning_rate_schedule": "linear",
    }
    if not spec.action_spec.continuous_size:
        hyperparameters["tau"] = 0.1
    if entry.time_horizon == 1:
        hyperparameters["n_step"] = 1
    horizon = min(max(_STEPS_IN_FLIGHT // max(population.agents, 1), 4), 16)
    memory = entry.network_settings.memory
    needed = memory.sequence_length if memory else 2 * entry.hyperparameters.get("n_step", 0)
    return {"hyperparameters": hyperparameters, "time_horizon": max(horizon, needed)}


def _on_policy(entry: AutoSettings, spec: BehaviorSpec, population: Population) -> dict[str, Any]:
    """A short run gets small buffers and many epochs, which start fast. A long one gets steadier, cheaper updates."""
    given = entry.hyperparameters
    memory = entry.network_settings.memory
    length = memory.sequence_length if memory else 1
    shares_outcome = population.grouped or population.has_rivals or _plays_itself(entry, population)
    smallest = _SMALLEST_SHARED_BUFFER if shares_outcome else _SMALLEST_BUFFER
    by_run = min(_power_of_two_below(entry.max_steps // _FEWEST_UPDATES), _LARGEST_BUFFER)
    horizon = max(_SHORTEST_HORIZON, length)
    buffer_size = given.get(
        "buffer_size", max(smallest, by_run, horizon * population.agents, given.get("batch_size", 0))
    )
    batch_size = min(max(_power_of_two_below(buffer_size // 8), 32), 1024, buffer_size)
    hyperparameters = {
        "batch_size": max(batch_size, length),
        "buffer_size": buffer_size,
        "learning_rate": 1e-3,
        "num_epoch": 6 if entry.max_steps <= _LONG_RUN else 3,
        "lambd": 0.8,
        "epsilon_schedule": "constant",
        "scale_returns": True,
        "target_kl": 0.03,
        "refresh_advantages": True,
    }
    # A trajectory must close about once in a buffer, or the next update would learn from an older policy's steps.
    horizon = max(horizon, min(buffer_size // max(population.agents, 1) // 2, 64) // length * length)
    return {"hyperparameters": hyperparameters, "time_horizon": horizon}


def _for_images(trainer: str, entry: AutoSettings, epochs: int) -> dict[str, Any]:
    """Encoding the images takes most of the time, so they are encoded less often."""
    cheaper = {"num_epoch": min(epochs, 4), "refresh_advantages": False}
    network = entry.network_settings
    can_share = trainer == "ppo" and not (network.critic_widths or network.critic_only_sensors)
    return cheaper | {"shared_critic": True} if can_share else cheaper


def _power_of_two_below(count: int) -> int:
    return 1 << (max(count, 1).bit_length() - 1)
