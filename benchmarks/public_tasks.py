"""Public tasks on which to count the steps to a goal. `docs/auto.md` credits them and lists what they need."""

import functools
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from jaxagents.env import BaseEnv, BuiltinEnvironment
from jaxagents.env.base_env import BehaviorMapping, DecisionSteps, Steps, TerminalSteps
from jaxagents.env.stepped import SteppedEnv
from jaxagents.specs import ActionSpec, ActionTuple, BehaviorSpec, DimensionProperty, ObservationSpec

_COPIES = 8


class Peer(NamedTuple):
    """How ML-Agents 1.1.0 did on a task."""

    settings: dict[str, Any]
    steps: int  # The median that it needed for the goal, over three seeds.


class PublicTask(NamedTuple):
    """A goal lies 90% of the way from random play to the return with which ML-Agents ends."""

    scene: Callable[[int], BaseEnv]  # It takes a seed.
    goal: float
    window: int  # The fewest episodes in a mean.
    steps: int  # The length of one of our runs.
    settings: Mapping[str, Any] = MappingProxyType({})  # What auto is given.

    def curve(self, steps: np.ndarray, returns: np.ndarray) -> np.ndarray:
        """Returns, for each episode, the mean return of the last tenth of the steps, and of at least a window."""
        means = np.full(len(steps), np.nan)
        totals = np.concatenate([[0], np.cumsum(returns)])
        last = np.arange(self.window, len(steps) + 1)
        first = np.minimum(last - self.window, np.searchsorted(steps, 0.9 * steps[last - 1]))
        means[last - 1] = (totals[last] - totals[first]) / (last - first)
        return means

    def steps_to_goal(self, steps: np.ndarray, returns: np.ndarray) -> float:
        """Returns infinity if the episodes never reach it."""
        return float(np.min(steps[self.curve(steps, returns) >= self.goal], initial=np.inf))


class Spread(SteppedEnv):
    """Copies of simple_spread, in each of which three agents form a group and share the mean of their rewards."""

    _NAME = "Spread?team=0"
    _SPEC = BehaviorSpec([ObservationSpec((18,), (DimensionProperty.NONE,), name="view")], ActionSpec(0, (5,)))

    def __init__(self, seed: int) -> None:
        from mpe2 import simple_spread_v4

        super().__init__()
        self._games = [simple_spread_v4.parallel_env() for _ in range(_COPIES)]
        self._random = np.random.default_rng(seed)

    @property
    def behavior_specs(self) -> BehaviorMapping:
        return BehaviorMapping({self._NAME: self._SPEC})

    def _advance(self, actions: Mapping[str, ActionTuple] | None) -> Mapping[str, Steps]:
        ended = TerminalSteps.empty(self._SPEC)
        if actions is not None:
            choices = actions[self._NAME].discrete.reshape(_COPIES, -1).tolist()
            pairs = zip(self._games, choices, strict=True)
            results = [game.step(dict(zip(game.agents, own, strict=True))) for game, own in pairs]
            rewards = [np.mean(list(result[1].values())) for result in results]
            columns = _group_columns([result[0] for result in results], rewards)
            if self._games[0].agents:
                return {self._NAME: (DecisionSteps(action_mask=None, **columns), ended)}
            ended = TerminalSteps(interrupted=np.ones(len(columns["reward"]), bool), **columns)
        views = [game.reset(seed=int(self._random.integers(1 << 31)))[0] for game in self._games]
        return {self._NAME: (DecisionSteps(action_mask=None, **_group_columns(views, [0.0] * _COPIES)), ended)}


def _group_columns(views: list[dict[str, np.ndarray]], rewards: list[Any]) -> dict[str, Any]:
    obs = np.array([list(view.values()) for view in views], np.float32)
    groups, members, _ = obs.shape
    return {
        "obs": [obs.reshape(groups * members, -1)],
        "reward": np.zeros(groups * members, np.float32),
        "agent_id": np.arange(groups * members, dtype=np.int32),
        "group_id": np.repeat(np.arange(1, groups + 1, dtype=np.int32), members),
        "group_reward": np.repeat(np.array(rewards, np.float32), members),
    }


def _copies_of(make: Callable[[], Any]) -> Callable[[int], BaseEnv]:
    def scene(seed: int) -> BaseEnv:
        from jaxagents.env.adapters.from_gymnasium import GymnasiumEnvironment

        copies = GymnasiumEnvironment([make() for _ in range(_COPIES)])
        copies.offer_seed(seed)
        return copies

    return scene


def _registered(name: str) -> Callable[[int], BaseEnv]:
    def make() -> Any:
        import gymnasium

        return gymnasium.make(name)

    return _copies_of(make)


def _breakout() -> Any:
    import gymnasium
    import minatar.gym

    game = minatar.gym.BaseEnv("breakout", use_minimal_action_set=True)
    return gymnasium.wrappers.TimeLimit(game, max_episode_steps=1000)


def _door_key() -> Any:
    import gymnasium
    import minigrid.wrappers

    seen = minigrid.wrappers.ImgObsWrapper(gymnasium.make("MiniGrid-DoorKey-5x5-v0"))
    return gymnasium.wrappers.FlattenObservation(seen)


def _for_games(trainer: str = "ppo", normalize: bool = False, gamma: float = 0.99) -> dict[str, Any]:
    return {
        "trainer_type": trainer,
        "hyperparameters": {"batch_size": 256, "buffer_size": 2048, "learning_rate": 1e-3},
        "network_settings": {"normalize": normalize},
        "reward_signals": {"extrinsic": {"gamma": gamma}},
    }


_FOR_PHYSICS = {
    "trainer_type": "ppo",
    "hyperparameters": {"batch_size": 256, "buffer_size": 4096, "learning_rate": 6e-4, "beta": 0.001, "num_epoch": 5},
    "network_settings": {"normalize": True},
    "reward_signals": {"extrinsic": {"strength": 0.05}},
    "time_horizon": 256,
}
PUBLIC_TASKS = {
    "Hopper": PublicTask(_registered("Hopper-v5"), 649, 16, 30_000),
    "Walker": PublicTask(_registered("Walker2d-v5"), 391, 16, 30_000),
    "Lander": PublicTask(_registered("LunarLander-v3"), 184, 16, 50_000),
    "Breakout": PublicTask(_copies_of(_breakout), 4.86, 128, 25_000),
    "DoorKey": PublicTask(_copies_of(_door_key), 0.87, 32, 15_000),
    "Spread": PublicTask(Spread, -20.35, 1200, 100_000),
    # None of the others has a camera, so the ablations add one of ours. Its goal lies 90% of the way to 0.97.
    "GridWorld": PublicTask(functools.partial(BuiltinEnvironment, "GridWorld"), 0.865, 128, 60_000),
    # Nor does any give continuous actions to the on-policy recipe. Naming PPO's usual beta makes auto choose that.
    "HopperPPO": PublicTask(_registered("Hopper-v5"), 649, 16, 100_000, {"hyperparameters": {"beta": 0.005}}),
}
PEERS = {
    "Hopper": Peer(_FOR_PHYSICS, 277_840),
    "Walker": Peer(_FOR_PHYSICS, 259_920),
    "Lander": Peer(_FOR_PHYSICS, 142_256),
    "Breakout": Peer(_for_games(), 96_624),
    "DoorKey": Peer(_for_games(normalize=True), 43_904),
    "Spread": Peer(_for_games("poca", gamma=0.95), 136_800),
}
