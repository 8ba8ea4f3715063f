"""A Brax environment as a task."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from brax import envs
from brax.envs.wrappers import training

from jaxagents.env.adapters.compiled import spaces
from jaxagents.env.adapters.compiled.states import like, with_strong_types
from jaxagents.env.adapters.roster import Roster
from jaxagents.env.task import Outcome, Task, Values, View
from jaxagents.errors import ConfigError
from jaxagents.specs import ActionSpec, ActionTuple, BehaviorSpec

_EPISODE_LENGTH = 1000  # As in Brax's own `create`.


class BraxTask(Task):
    """Its environment has a time limit, and does not reset itself: Brax's reset would repeat one first state."""

    slow_reset: ClassVar = True

    def __init__(self, env: Any, name: str) -> None:
        self._env = env
        self._name = name
        try:
            observation = jax.eval_shape(env.reset, jax.random.PRNGKey(0)).obs
        except AttributeError as error:
            if "MjModel" not in str(error):
                raise
            raise ConfigError(
                'This Brax cannot run with the installed MuJoCo. Run: pip install "mujoco<4" "mujoco-mjx<4"'
            ) from None
        spec = BehaviorSpec(spaces.sensors_of(observation), ActionSpec(env.action_size, ()))
        self.behaviors = {name: spec}  # type: ignore[misc]

    def reset(self, key: jax.Array, parameters: Values) -> Any:
        return with_strong_types(self._env.reset(key))

    def observe(self, state: Any) -> dict[str, View]:
        return {self._name: View(tuple(each[None] for each in spaces.sensed(state.obs)), jnp.zeros((1, 0), bool))}

    def step(self, state: Any, actions: Mapping[str, ActionTuple]) -> tuple[Any, dict[str, Outcome]]:
        new = like(state, self._env.step(state, actions[self._name].continuous[0]))
        out_of_time = new.info["truncation"] > 0
        return new, {self._name: Outcome.alone(new.reward, (new.done > 0) & ~out_of_time, out_of_time)}


def names() -> list[str]:
    return list(envs._envs)  # It has no public list.


def make(name: str) -> Task:
    return BraxTask(envs.create(name, auto_reset=False), name)


def adapt(env: Any, roster: Roster | None) -> Task | None:
    if roster or not isinstance(env, envs.Env):
        return None
    if isinstance(env, training.AutoResetWrapper):
        env = env.env
    layers = list(_layers(env))
    if any(isinstance(each, training.VmapWrapper | training.AutoResetWrapper) for each in layers):
        raise ConfigError(
            "This Brax environment is batched, or resets itself inside another wrapper. Make it without batch_size and "
            "with auto_reset=False. num_envs makes more copies."
        )
    if not any(isinstance(each, training.EpisodeWrapper) for each in layers):
        env = training.EpisodeWrapper(env, _EPISODE_LENGTH, action_repeat=1)
    kind = type(env.unwrapped)
    return BraxTask(env, next((name for name, each in envs._envs.items() if each is kind), kind.__name__))


def _layers(env: Any) -> Iterator[Any]:
    while isinstance(env, envs.Wrapper):
        yield env
        env = env.env
