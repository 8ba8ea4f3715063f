"""Rollout and update of a JAX task as one pure function, which compiles whole and passes through `vmap`."""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxagents.algos.algorithm import Demonstrations
from jaxagents.algos.batch import Batch, Outcomes
from jaxagents.algos.learning import LearnerState, Metrics, averaged, joined, repeat_update, shuffled_minibatches
from jaxagents.algos.ppo import PPO
from jaxagents.algos.proximal import Coefficients
from jaxagents.env.builtin.task import Samplers, Scene, SceneState
from jaxagents.nets.actor import Policy, blank_memory
from jaxagents.run.assemble import Pace
from jaxagents.run.collector import Episodes
from jaxagents.specs import Array


class Play(NamedTuple):
    """What carries over from one rollout to the next."""

    scene: SceneState
    totals: Episodes  # [B], of the episodes in progress.
    key: jax.Array
    memory: Any  # [B, M], or None.
    critic_memory: Any


class Trace(NamedTuple):
    """What a rollout shows the statistics. All are [T, B]."""

    valid: Array
    ended: Array
    totals: Episodes
    entropy: Array
    paid: Any = None  # [T, B, K], once the rollout has been scored.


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
        """T and B of a rollout, which fills the buffer with whole pieces."""
        agents, length = self.scene.agents(self.behavior), self.pace.sequence_length
        return -(-self.pace.buffer_size // (agents * length)) * length, agents

    @property
    def rows(self) -> int:
        return self.shape[0] * self.shape[1]

    @property
    def gradient_steps(self) -> int:
        return self.pace.num_epoch * self.pace.minibatches(self.rows // self.pace.sequence_length)

    def reset(self, key: jax.Array, samplers: Samplers | None = None) -> Play:
        key, scene_key = jax.random.split(key)
        zeros, memory = jnp.zeros(self.shape[1]), blank_memory(self.algorithm.actor, self.shape[1])
        return Play(self.scene.reset(scene_key, samplers), Episodes(zeros, zeros, zeros), key, memory, memory)

    def iterate(
        self, state: LearnerState, play: Play, coefficients: Coefficients, demonstrations: Demonstrations | None = None
    ) -> tuple[LearnerState, Play, Trace, Metrics]:
        """Fills a buffer and learns from it."""
        play, (batch, trace) = self.rollout(state.policy, play)
        state = state.replace(policy=self.algorithm.absorb(state.policy, batch))
        whole = batch.replace(memory=jax.tree.map(lambda x: x[0], batch.memory), critic_memory=play.critic_memory)
        scores, memories = self.algorithm.score(state, whole, coefficients)
        targets, metrics = self.algorithm.targets(scores, coefficients)
        if memories is not None:
            batch = batch.replace(critic_memory=jnp.concatenate([play.critic_memory[None], memories[:-1]]))
            play = play._replace(critic_memory=memories[-1])
        pieces = self._cut(batch.replace(targets=targets))  # The compiler drops the outcomes if nothing reads them.

        def minibatch(index: jax.Array) -> Batch:
            chosen = jax.tree.map(lambda x: x[order[index]].swapaxes(0, 1), pieces)
            memory, critic_memory = jax.tree.map(lambda x: x[0], (chosen.memory, chosen.critic_memory))
            return chosen.replace(memory=memory, critic_memory=critic_memory)

        (key, order_key), count = jax.random.split(state.key), len(pieces.valid)
        layout = self.pace.minibatches(count), min(self.pace.pieces, count)
        order = shuffled_minibatches(order_key, self.pace.num_epoch, count, *layout)
        update = functools.partial(self.algorithm.update, coefficients=coefficients, demonstrations=demonstrations)
        state, sums = repeat_update(update, state.replace(key=key), minibatch, len(order))
        state, cloning = self.algorithm.clone(state, coefficients, demonstrations)
        return state, play, trace._replace(paid=scores.reward), metrics | joined(averaged(sums, len(order)), cloning)

    def rollout(self, policy: Policy, play: Play) -> tuple[Play, tuple[Batch, Trace]]:
        """The batch holds the actor's memory from before every row, [T, B, M]."""
        return jax.lax.scan(lambda play, _: self._step(policy, play), play, length=self.shape[0])

    def _cut(self, batch: Batch) -> Batch:
        """From [T, B] to [pieces, L]."""
        length = self.pace.sequence_length
        by_agent = jax.tree.map(lambda x: x.swapaxes(0, 1), batch)
        return jax.tree.map(lambda x: x.reshape(self.rows // length, length, *x.shape[2:]), by_agent)

    def _step(self, policy: Policy, play: Play) -> tuple[Play, Any]:
        name, (key, act_key) = self.behavior, jax.random.split(play.key)
        (obs, action_mask), valid = self.scene.observe(play.scene)[name], play.scene.present[name]
        first = None if play.memory is None else play.totals.length == 0
        memory = None if first is None else jnp.where(first[:, None], 0, play.memory)
        decision = self.algorithm.act(policy, obs, action_mask, act_key, memory)
        scene, outcomes, last_views = self.scene.step(play.scene, {name: decision.env_action})
        reward, terminated, truncated, _ = outcomes[name]

        totals = play.totals._replace(reward=play.totals.reward + reward, length=play.totals.length + valid)
        ended, at_horizon = terminated | truncated, totals.length % self.pace.time_horizon == 0
        followed = Outcomes(
            last_views[name].obs, reward, jnp.zeros_like(reward), terminated, (truncated | at_horizon) & ~terminated
        )
        batch = Batch(obs, action_mask, decision.action, decision.log_prob, valid, followed, first=first, memory=memory)
        going = jax.tree.map(lambda total: jnp.where(ended, 0, total), totals)
        play = Play(scene, going, key, decision.memory, play.critic_memory)
        return play, (batch, Trace(valid, ended, totals, decision.entropy))
