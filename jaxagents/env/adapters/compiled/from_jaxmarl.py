"""A JaxMARL environment as a task."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import jaxmarl
from jaxmarl.environments.multi_agent_env import MultiAgentEnv

from jaxagents.env.adapters.compiled import spaces
from jaxagents.env.adapters.compiled.states import like, with_strong_types
from jaxagents.env.adapters.roster import Roster
from jaxagents.env.task import Outcome, Task, Values, View
from jaxagents.errors import ConfigError
from jaxagents.specs import ActionTuple, BehaviorSpec

_USUAL_ROSTER = Roster(grouped=True)  # Nearly all of its games are cooperative.


class JaxMarlState(NamedTuple):
    inner: Any
    observations: Any  # By agent.
    key: jax.Array


class JaxMarlTask(Task):
    def __init__(self, env: Any, roster: Roster) -> None:
        roster.require_known(env.agents)
        self._env = env
        self._agents: dict[str, list[Any]] = {}  # By behavior and team.
        observations, _ = jax.eval_shape(env.reset, jax.random.PRNGKey(0))
        specs: dict[str, BehaviorSpec] = {}
        for agent in env.agents:
            side = roster.side_of(agent)
            spec = BehaviorSpec(spaces.sensors_of(observations[agent]), spaces.action_spec_of(env.action_space(agent)))
            if specs.setdefault(side, spec) != spec:
                raise ConfigError(f"Agent {agent!r} has other spaces than the rest of {side!r}. Name it differently.")
            self._agents.setdefault(side, []).append(agent)
        self.behaviors = specs  # type: ignore[misc]
        self.grouped = roster.grouped and any(len(agents) > 1 for agents in self._agents.values())  # type: ignore[misc]

    def reset(self, key: jax.Array, parameters: Values) -> JaxMarlState:
        key, reset_key = jax.random.split(key)
        observations, inner = self._env.reset(reset_key)
        return with_strong_types(JaxMarlState(inner, observations, key))

    def observe(self, state: JaxMarlState) -> dict[str, View]:
        allowed = self._allowed(state.inner)
        views = {}
        for side, agents in self._agents.items():
            sensors = zip(*(spaces.sensed(state.observations[agent]) for agent in agents), strict=True)
            action_mask = jnp.zeros((len(agents), sum(self.behaviors[side].action_spec.discrete_branches)), bool)
            if allowed and action_mask.size:
                action_mask = jnp.stack([jnp.ravel(allowed[agent]) == 0 for agent in agents])
            views[side] = View(tuple(map(jnp.stack, sensors)), action_mask)
        return views

    def step(self, state: JaxMarlState, actions: Mapping[str, ActionTuple]) -> tuple[JaxMarlState, dict[str, Outcome]]:
        key, step_key = jax.random.split(state.key)
        chosen = {
            agent: spaces.action_in(
                self._env.action_space(agent), actions[side].continuous[row], actions[side].discrete[row]
            )
            for side, agents in self._agents.items()
            for row, agent in enumerate(agents)
        }
        observations, inner, rewards, dones, _ = self._env.step_env(step_key, state.inner, chosen)
        out_of_time = dones["__all__"] & self._is_out_of_time(inner)
        outcomes = {}
        for side, agents in self._agents.items():
            ended = jnp.hstack([dones[agent] | dones["__all__"] for agent in agents])
            reward = jnp.hstack([jnp.float32(rewards[agent]) for agent in agents])
            outcomes[side] = Outcome(reward, ended & ~out_of_time, ended & out_of_time)
        return like(state, JaxMarlState(inner, observations, key)), outcomes

    def _allowed(self, inner: Any) -> Mapping[Any, Any]:
        """Returns each agent's choices, or nothing if the game forbids none. Hanabi has its own name for them."""
        try:
            return getattr(self._env, "get_legal_moves", self._env.get_avail_actions)(inner)
        except NotImplementedError:
            return {}

    def _is_out_of_time(self, inner: Any) -> Any:
        """JaxMARL has one flag for all endings, so this reads the clock that its kind of game keeps."""
        if "truncation" in getattr(inner, "info", {}):  # Multi-agent Brax.
            return inner.info["truncation"] > 0
        step = getattr(getattr(inner, "state", inner), "step", None)  # SMAX's scripted enemy wraps the state.
        if step is None:
            return False
        return (step == 0) | (
            step >= getattr(self._env, "max_steps", math.inf)
        )  # A repeated game begins to count anew.


def names() -> list[str]:
    return list(jaxmarl.registered_envs)


def make(name: str) -> Task:
    env = jaxmarl.make(name)
    if ".mabrax." in type(env).__module__:  # Its own reset would hide an episode's last observation.
        env = jaxmarl.make(name, auto_reset=False)
    return JaxMarlTask(env, _USUAL_ROSTER)


def adapt(env: Any, roster: Roster | None) -> Task | None:
    if type(env).__module__.startswith("jaxmarl.wrappers"):
        raise ConfigError(
            f"{type(env).__name__} hides the last observation of an episode. Give the environment inside it."
        )
    return JaxMarlTask(env, roster or _USUAL_ROSTER) if isinstance(env, MultiAgentEnv) else None
