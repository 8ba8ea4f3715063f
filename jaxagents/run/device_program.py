"""Rollout and update of a JAX task as one pure function, which compiles whole and passes through `vmap`."""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxagents.algos.batch import Batch, Outcomes
from jaxagents.algos.learning import LearnerState, Metrics, repeat_update
from jaxagents.algos.ppo import PPO, Coefficients
from jaxagents.env.builtin.task import Scene, SceneState
from jaxagents.nets.actor import Policy
from jaxagents.run.assemble import Pace
from jaxagents.run.collector import Episodes
from jaxagents.specs import Array


class Play(NamedTuple):
    """What carries over from one rollout to the next."""

    scene: SceneState
    totals: Episodes  # [B], of the episodes in progress.
    key: jax.Array


class Trace(NamedTuple):
    """What a rollout shows the statistics. All are [T, B]."""

    valid: Array
    ended: Array
    totals: Episodes
    entropy: Array


@dataclass(frozen=True)
class DeviceProgram:
    """For a task with one behavior and one team."""

    scene: Scene
    algorithm: PPO
    pace: Pace

    @property
    def behavior(self) -> str:
        (name,) = self.scene.task.behaviors
        return name

    @functools.cached_property
    def shape(self) -> tuple[int, int]:
        """T and B of a rollout, which fills the buffer."""
        (agents,) = (
            jax.eval_shape(self.scene.reset, jax.ShapeDtypeStruct((2,), jnp.uint32)).present[self.behavior].shape
        )
        return -(-self.pace.buffer_size // agents), agents

    @property
    def rows(self) -> int:
        return self.shape[0] * self.shape[1]

    @property
    def gradient_steps(self) -> int:
        return self.pace.num_epoch * self.pace.minibatches(self.rows)

    def reset(self, key: jax.Array) -> Play:
        key, scene_key = jax.random.split(key)
        zeros = jnp.zeros(self.shape[1])
        return Play(self.scene.reset(scene_key), Episodes(zeros, zeros, zeros), key)

    def iterate(
        self, state: LearnerState, play: Play, coefficients: Coefficients
    ) -> tuple[LearnerState, Play, Trace, Metrics]:
        """Fills a buffer and learns from it."""
        play, (batch, trace) = self.rollout(state.policy, play)
        state = self.algorithm.absorb(state, batch)
        targets, metrics = self.algorithm.targets(self.algorithm.score(state, batch, coefficients), coefficients)
        rows = jax.tree.map(lambda x: x.reshape(self.rows, *x.shape[2:]), batch.replace(outcomes=None, targets=targets))

        key, *epoch_keys = jax.random.split(state.key, 1 + self.pace.num_epoch)
        size = min(self.pace.batch_size, self.rows)
        order = jax.vmap(lambda key: jax.random.permutation(key, self.rows))(jnp.stack(epoch_keys))
        order = order[:, : self.rows // size * size].reshape(self.gradient_steps, 1, size)
        state, sums = repeat_update(
            functools.partial(self.algorithm.update, coefficients=coefficients),
            state.replace(key=key),
            lambda index: jax.tree.map(lambda x: x[order[index]], rows),
            self.gradient_steps,
        )
        return state, play, trace, metrics | {tag: total / self.gradient_steps for tag, total in sums.items()}

    def rollout(self, policy: Policy, play: Play) -> tuple[Play, tuple[Batch, Trace]]:
        return jax.lax.scan(lambda play, _: self._step(policy, play), play, length=self.shape[0])

    def _step(self, policy: Policy, play: Play) -> tuple[Play, Any]:
        name, (key, act_key) = self.behavior, jax.random.split(play.key)
        (obs, action_mask), valid = self.scene.observe(play.scene)[name], play.scene.present[name]
        decision = self.algorithm.act(policy, obs, action_mask, act_key)
        scene, outcomes, last_views = self.scene.step(play.scene, {name: decision.env_action})
        reward, terminated, truncated = outcomes[name]

        totals = play.totals._replace(reward=play.totals.reward + reward, length=play.totals.length + valid)
        ended, at_horizon = terminated | truncated, totals.length % self.pace.time_horizon == 0
        followed = Outcomes(
            last_views[name].obs, reward, jnp.zeros_like(reward), terminated, (truncated | at_horizon) & ~terminated
        )
        batch = Batch(obs, action_mask, decision.action, decision.log_prob, valid, followed)
        play = Play(scene, jax.tree.map(lambda total: jnp.where(ended, 0, total), totals), key)
        return play, (batch, Trace(valid, ended, totals, decision.entropy))
