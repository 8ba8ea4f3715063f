"""Scenes and configs. The quizzes have the shapes, agent counts and settings of the Unity examples that they name."""

from typing import Any, NamedTuple

from benchmarks.quiz import Quiz, Rules
from jaxagents.env import BaseEnv
from jaxagents.env.adapters.adapting import gymnasium_maker
from jaxagents.specs import IMAGE_AXES, ActionSpec, BehaviorSpec, DimensionProperty, ObservationSpec

HOPPERS = 8
_FLAT = DimensionProperty.NONE


class Workload(NamedTuple):
    example: str
    rules: Rules | None  # Otherwise MuJoCo's Hopper-v5.
    settings: dict[str, Any]  # One behavior's.

    def scene(self, seed: int) -> BaseEnv:
        if self.rules:
            return Quiz(self.rules, seed)
        hoppers: Any = gymnasium_maker("Hopper-v5").make(HOPPERS)
        hoppers.offer_seed(seed)
        return hoppers


def _vectors(*sizes: int, continuous: int = 0, choices: int = 0) -> BehaviorSpec:
    sensors = [ObservationSpec((size,), (_FLAT,), name=f"vector {index}") for index, size in enumerate(sizes)]
    return BehaviorSpec(sensors, ActionSpec(continuous, (choices,) if choices else ()))


def _settings(
    trainer: str, steps: int, horizon: int, network: dict[str, Any], gamma: float = 0.99, scale: float = 1, **given: Any
) -> dict[str, Any]:
    return {
        "trainer_type": trainer,
        "max_steps": steps,
        "time_horizon": horizon,
        "summary_freq": 10_000,
        "hyperparameters": given,
        "network_settings": network,
        "reward_signals": {"extrinsic": {"gamma": gamma, "strength": scale}},
    }


def _layers(count: int, units: int, **more: Any) -> dict[str, Any]:
    return {"num_layers": count, "hidden_units": units, **more}


_BALL, _NORMALIZED = Rules(_vectors(8, continuous=2), 12, 100), _layers(2, 128, normalize=True)
_CAMERA = ObservationSpec((3, 64, 84), IMAGE_AXES, name="camera", compressed=True)
_REMEMBERING = _layers(2, 128, memory={"sequence_length": 16, "memory_size": 128})

SPEED = {
    "ball-ppo": Workload(
        "3DBall",
        _BALL,
        _settings("ppo", 80_000, 1000, _NORMALIZED, batch_size=64, buffer_size=12_000, beta=0.001, lambd=0.99),
    ),
    "solo-ppo": Workload(
        "3DBall, with one agent",
        _BALL._replace(agents=1),
        _settings("ppo", 12_000, 64, _NORMALIZED, batch_size=64, buffer_size=2048, beta=0.001),
    ),
    "limbs-ppo": Workload(
        "Walker",
        Rules(_vectors(243, continuous=39), 10, 100),
        _settings("ppo", 88_000, 1000, _layers(3, 256, normalize=True), 0.995, batch_size=2048, buffer_size=20_480),
    ),
    "rays-ppo": Workload(
        "PushBlock",
        Rules(_vectors(105, 105, choices=7), 32, 50),
        _settings("ppo", 50_000, 64, _layers(2, 256), batch_size=128, buffer_size=2048, beta=0.01),
    ),
    "ball-sac": Workload(
        "3DBall",
        _BALL,
        _settings(
            "sac", 25_000, 1000, _layers(2, 64, normalize=True), batch_size=64, steps_per_update=10, init_entcoef=0.05
        ),
    ),
    "recall-lstm": Workload(
        "Hallway",
        Rules(_vectors(105, 3, choices=5), 16, 7, recall=True),
        _settings("ppo", 20_000, 64, _REMEMBERING, batch_size=128, buffer_size=1024, beta=0.03),
    ),
    "grid-cnn": Workload(
        "GridWorld",
        Rules(BehaviorSpec([_CAMERA], ActionSpec(0, (5,))), 9, 10),
        _settings("ppo", 8000, 5, _layers(1, 128), 0.9, batch_size=32, buffer_size=256),
    ),
    "squad-poca": Workload(
        "DungeonEscape",
        Rules(_vectors(105, choices=7), 36, 50, group=3),
        _settings("poca", 46_000, 64, _layers(2, 256), batch_size=1024, buffer_size=10_240, beta=0.01),
    ),
}
_HOPPER_PPO: dict[str, Any] = {"buffer_size": 4096, "learning_rate": 6e-4, "beta": 0.001, "num_epoch": 5}
_HOPPER_SAC: dict[str, Any] = {"buffer_size": 200_000, "learning_rate": 1e-3, "tau": 0.02, "steps_per_update": 8}
LEARNING = {
    "hopper-ppo": Workload(
        "Hopper-v5", None, _settings("ppo", 300_000, 256, _NORMALIZED, scale=0.05, batch_size=256, **_HOPPER_PPO)
    ),
    "hopper-sac": Workload(
        "Hopper-v5", None, _settings("sac", 120_000, 64, _NORMALIZED, batch_size=256, init_entcoef=0.2, **_HOPPER_SAC)
    ),
}
# Beside a player that takes 5 ms a step, these spend about half their time learning.
HEAVY = {
    "heavy-ppo": Workload(
        "PushBlock",
        SPEED["rays-ppo"].rules,
        _settings("ppo", 50_000, 64, _layers(3, 512), batch_size=128, buffer_size=2048, beta=0.01, num_epoch=5),
    ),
    "heavy-sac": Workload(
        "3DBall",
        _BALL,
        _settings("sac", 20_000, 16, _layers(2, 256), batch_size=128, steps_per_update=4, init_entcoef=0.05),
    ),
}
WORKLOADS = SPEED | LEARNING | HEAVY
