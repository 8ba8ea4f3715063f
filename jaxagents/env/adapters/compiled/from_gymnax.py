"""A gymnax environment as a task."""

from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import gymnax
import jax
import jax.numpy as jnp
from gymnax.environments.environment import Environment
from gymnax.wrappers.purerl import GymnaxWrapper

from jaxagents.env.adapters.compiled import spaces
from jaxagents.env.adapters.compiled.states import like, with_strong_types
from jaxagents.env.adapters.roster import Roster
from jaxagents.env.task import Outcome, Task, Values, View
from jaxagents.errors import ConfigError
from jaxagents.specs import ActionTuple, BehaviorSpec


class GymnaxState(NamedTuple):
    inner: Any
    observation: Any
    last_observation: Any  # Before any reset.
    key: jax.Array


class GymnaxTask(Task):
    """It goes through the environment's `step`, which resets, since that is what wrappers override."""

    resets_itself: ClassVar = True

    def __init__(self, env: Any, params: Any, name: str) -> None:
        self._env = env
        self._params = params
        self._name = name
        self._observation_space = env.observation_space(params)
        self._action_space = env.action_space(params)
        observation, _ = jax.eval_shape(lambda: env.reset(jax.random.PRNGKey(0), params))
        spec = BehaviorSpec(
            spaces.sensors_of(observation, self._observation_space), spaces.action_spec_of(self._action_space)
        )
        self.behaviors = {name: spec}  # type: ignore[misc]

    def reset(self, key: jax.Array, parameters: Values) -> GymnaxState:
        key, reset_key = jax.random.split(key)
        observation, inner = self._env.reset(reset_key, self._params)
        return with_strong_types(GymnaxState(inner, observation, observation, key))

    def observe(self, state: GymnaxState) -> dict[str, View]:
        return self._view(state.observation)

    def observe_last(self, state: GymnaxState) -> dict[str, View]:
        return self._view(state.last_observation)

    def step(self, state: GymnaxState, actions: Mapping[str, ActionTuple]) -> tuple[GymnaxState, dict[str, Outcome]]:
        key, step_key = jax.random.split(state.key)
        action = spaces.action_in(
            self._action_space, actions[self._name].continuous[0], actions[self._name].discrete[0]
        )
        observation, inner, reward, *endings, info = self._env.step(step_key, state.inner, action, self._params)
        if len(endings) != 2:
            raise ConfigError(
                "This gymnax does not tell a time limit from an ending. Upgrade it to version 1.0 or later."
            )
        new = GymnaxState(inner, observation, info["final_observation"], key)
        return like(state, new), {self._name: Outcome.alone(reward, *map(jnp.bool, endings))}

    def _view(self, observation: Any) -> dict[str, View]:
        obs = tuple(each[None] for each in spaces.sensed(observation, self._observation_space))
        choices = sum(self.behaviors[self._name].action_spec.discrete_branches)
        return {self._name: View(obs, jnp.zeros((1, choices), bool))}


def names() -> list[str]:
    return list(gymnax.registered_envs)


def make(name: str) -> Task:
    env, params = gymnax.make(name)
    return GymnaxTask(env, params, name)


def adapt(env: Any, roster: Roster | None) -> Task | None:
    """Also takes the pair that `gymnax.make` returns, with any parameters."""
    env, params = env if isinstance(env, tuple) and len(env) == 2 else (env, None)
    if roster or not isinstance(env, Environment | GymnaxWrapper):
        return None
    return GymnaxTask(env, env.default_params if params is None else params, env.name)
