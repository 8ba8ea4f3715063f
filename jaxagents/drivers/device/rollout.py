"""Playing a JAX task for a fixed number of steps, as a pure function that compiles whole and passes through `vmap`."""

import abc
import functools
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxagents.algos.algorithm import Demonstrations
from jaxagents.algos.batch import Batch, Outcomes
from jaxagents.algos.learning import LearnerState, Metrics
from jaxagents.algos.overrides import call_act
from jaxagents.data.endings import ending_flags
from jaxagents.drivers.device.glimpse import Glimpse
from jaxagents.env.task import Samplers, Scene, SceneState
from jaxagents.metrics.statistics import Episodes
from jaxagents.nets.actor import Policy, blank_memory
from jaxagents.runtime.data_parallel import DataParallel
from jaxagents.specs import ActionTuple, Array
from jaxagents.training.update_schedule import UpdateSchedule


class RolloutState(NamedTuple):
    """What carries over from one rollout to the next."""

    scene: SceneState
    totals: Episodes  # [B], of the episodes in progress.
    key: jax.Array
    memory: Any  # [B, M], or None.
    critic_memory: Any  # [B, the algorithm's `critic_memory_size`], or None.
    replay: Any = None


class Trace(NamedTuple):
    """What a rollout shows the statistics. Unless a comment says otherwise, each is [T, B]."""

    valid: Array
    ended: Array
    totals: Episodes
    entropy: Array
    finite: Any = None  # [sensors + 2, B]: each agent's observations throughout, its rewards and its group rewards.
    rewards: Any = None  # [T, B, K], if there are other streams than the scene's.
    gradient_steps: Any = 0  # One number.
    glimpse: Any = None


class Iteration(NamedTuple):
    """The result of one rollout and its round of learning."""

    state: LearnerState
    rollout: RolloutState
    trace: Trace
    metrics: Metrics


@dataclass(frozen=True)
class DeviceProgram(abc.ABC):
    """The static part of a run on a task with one behavior and one team."""

    scene: Scene
    algorithm: Any
    schedule: UpdateSchedule
    data_parallel: DataParallel = field(default_factory=DataParallel)

    @property
    def behavior(self) -> str:
        (name,) = self.scene.task.behaviors
        return name

    @property
    def on_several_devices(self) -> bool:
        return self.data_parallel.mesh is not None

    @functools.cached_property
    def agents(self) -> int:
        return self.scene.agents(self.behavior)

    @property
    @abc.abstractmethod
    def wanted_rows(self) -> int:
        """The fewest rows that a rollout should have."""

    @property
    def shape(self) -> tuple[int, int]:
        """T and B of a rollout, which has at least the wanted rows, in whole sequences."""
        length = self.schedule.sequence_length
        return -(-self.wanted_rows // (self.agents * length)) * length, self.agents

    @property
    def rows(self) -> int:
        return self.shape[0] * self.shape[1]

    @abc.abstractmethod
    def iterate(
        self,
        state: LearnerState,
        rollout: RolloutState,
        coefficients: Any,
        demonstrations: Demonstrations | None = None,
        progress: Any = 1.0,
    ) -> Iteration:
        """Plays one rollout, and learns from it."""

    def start(self, key: jax.Array, samplers: Samplers | None = None) -> RolloutState:
        """Returns what `reset` does, with whatever else `iterate` needs."""
        return self.reset(key, samplers)

    def reset(self, key: jax.Array, samplers: Samplers | None = None) -> RolloutState:
        """Begins a new episode in every arena."""
        key, scene_key = jax.random.split(key)
        zeros = jnp.zeros(self.agents)
        memory = blank_memory(self.algorithm.actor, self.agents)
        critic_size = self.algorithm.critic_memory_size
        critic_memory = jnp.zeros((self.agents, critic_size)) if critic_size else None
        scene = self.scene.reset(scene_key, samplers)
        return RolloutState(scene, Episodes(zeros, zeros, zeros), key, memory, critic_memory)

    def restart(self, wanted: Array, rollout: RolloutState) -> RolloutState:
        """Drops the episodes in progress if `wanted`, which is one boolean. The replay is kept."""
        fresh = self.reset(rollout.key, rollout.scene.samplers)
        chosen = jax.tree.map(lambda new, old: jnp.where(wanted, new, old), fresh, rollout._replace(replay=None))
        return chosen._replace(replay=rollout.replay)

    def play(self, policy: Policy, rollout: RolloutState, progress: Any = 1.0) -> tuple[RolloutState, Batch, Trace]:
        """Plays one rollout. The batch holds the actor's memory from before every row, [T, B, M]."""
        after, (batch, trace, env_action) = jax.lax.scan(
            lambda rollout, _: self._step(policy, rollout, progress),
            rollout._replace(replay=None),
            length=self.shape[0],
        )
        outcomes = batch.outcomes
        sensors = zip(batch.obs, outcomes.next_obs, strict=True)
        finite = [_all_finite(obs) & _all_finite(next_obs) for obs, next_obs in sensors]
        finite += [_all_finite(outcomes.reward), _all_finite(outcomes.group_reward)]
        glimpse = Glimpse.of(batch, env_action, trace.entropy, trace.totals.length)
        return after._replace(replay=rollout.replay), batch, trace._replace(finite=jnp.stack(finite), glimpse=glimpse)

    def watch(self, policy: Policy, rollout: RolloutState) -> tuple[RolloutState, Trace]:
        """Plays one rollout that nothing is learnt from."""
        rollout, _, trace = self.play(policy, rollout)
        return rollout, trace._replace(glimpse=None)

    def _step(
        self, policy: Policy, rollout: RolloutState, progress: Any
    ) -> tuple[RolloutState, tuple[Batch, Trace, ActionTuple]]:
        name = self.behavior
        key, act_key = jax.random.split(rollout.key)
        obs, action_mask = self.scene.observe(rollout.scene)[name]
        valid = rollout.scene.present[name]
        first = memory = None
        if rollout.memory is not None:
            first = rollout.totals.length == 0
            memory = jnp.where(first[:, None], 0, rollout.memory)
        decision = call_act(self.algorithm.act, policy, obs, action_mask, act_key, memory, progress=progress)

        scene, outcomes, last_views = self.scene.step(rollout.scene, {name: decision.env_action})
        outcome = outcomes[name]
        reward = jnp.float32(outcome.reward)
        group_reward = jnp.zeros_like(reward) if outcome.group_reward is None else jnp.float32(outcome.group_reward)
        totals = jax.tree.map(jnp.add, rollout.totals, Episodes(reward, group_reward, valid))
        ended = outcome.terminated | outcome.truncated
        at_horizon = totals.length % self.schedule.time_horizon == 0
        terminated, truncated = ending_flags(ended, outcome.truncated, at_horizon)
        followed = Outcomes(last_views[name].obs, reward, group_reward, terminated, truncated)
        if self.algorithm.batch_needs.next_action_mask:
            followed = followed.replace(next_action_mask=last_views[name].action_mask & ~ended[:, None])

        batch = Batch(obs, action_mask, decision.action, decision.log_prob, valid, followed, first=first, memory=memory)
        open_totals = jax.tree.map(lambda total: jnp.where(ended, 0, total), totals)
        rollout = RolloutState(scene, open_totals, key, decision.memory, rollout.critic_memory)
        return rollout, (batch, Trace(valid, ended, totals, decision.entropy), decision.env_action)


def _all_finite(values: Array) -> jax.Array:
    """Returns [B] booleans for `values` [T, B, ...]."""
    return jnp.isfinite(values).all(axis=(0, *range(2, values.ndim)))
