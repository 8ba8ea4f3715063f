"""Rollout and update of a JAX task as one pure function, which compiles whole and passes through `vmap`."""

import abc
import functools
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxagents.algos.algorithm import Demonstrations
from jaxagents.algos.batch import Batch, Outcomes
from jaxagents.algos.learning import LearnerState, Metrics
from jaxagents.algos.returns import Scores
from jaxagents.env.builtin.task import Samplers, Scene, SceneState
from jaxagents.nets.actor import Policy, blank_memory
from jaxagents.run.assemble import Pace
from jaxagents.run.collector import Episodes
from jaxagents.run.spread import Spread
from jaxagents.specs import Array


class Play(NamedTuple):
    """What carries over from one rollout to the next."""

    scene: SceneState
    totals: Episodes  # [B], of the episodes in progress.
    key: jax.Array
    memory: Any  # [B, M], or None.
    critic_memory: Any
    replay: Any = None


class Trace(NamedTuple):
    """What a rollout shows the statistics. Most are [T, B]."""

    valid: Array
    ended: Array
    totals: Episodes
    entropy: Array
    finite: Any = None  # [sensors + 1, B]: each agent's observations throughout, and its rewards.
    paid: Any = None  # [T, B, K], once the rollout has been scored.
    gradient_steps: Any = 0  # One number.


@dataclass(frozen=True)
class DeviceProgram(abc.ABC):
    """For a task with one behavior and one team."""

    scene: Scene
    algorithm: Any
    pace: Pace
    spread: Spread = field(default_factory=Spread)

    @property
    def behavior(self) -> str:
        (name,) = self.scene.task.behaviors
        return name

    @property
    def on_several_devices(self) -> bool:
        return self.spread.mesh is not None

    @functools.cached_property
    def agents(self) -> int:
        return self.scene.agents(self.behavior)

    @property
    @abc.abstractmethod
    def wanted_rows(self) -> int: ...

    @property
    def shape(self) -> tuple[int, int]:
        """T and B of a rollout, which has at least the wanted rows, in whole pieces."""
        length = self.pace.sequence_length
        return -(-self.wanted_rows // (self.agents * length)) * length, self.agents

    @property
    def rows(self) -> int:
        return self.shape[0] * self.shape[1]

    @abc.abstractmethod
    def iterate(
        self, state: LearnerState, play: Play, coefficients: Any, demonstrations: Demonstrations | None = None
    ) -> tuple[LearnerState, Play, Trace, Metrics]:
        """Rolls out once, and learns."""

    def start(self, key: jax.Array, samplers: Samplers | None = None) -> Play:
        """`reset`, with whatever else `iterate` needs."""
        return self.reset(key, samplers)

    def reset(self, key: jax.Array, samplers: Samplers | None = None) -> Play:
        key, scene_key = jax.random.split(key)
        zeros, memory = jnp.zeros(self.shape[1]), blank_memory(self.algorithm.actor, self.shape[1])
        return Play(self.scene.reset(scene_key, samplers), Episodes(zeros, zeros, zeros), key, memory, memory)

    def collect(
        self, state: LearnerState, play: Play, coefficients: Any
    ) -> tuple[LearnerState, Play, Batch, Scores, Trace]:
        """Rolls out, absorbs and scores. The batch holds both memories from before every row."""
        play, (batch, trace) = self.rollout(state.policy, play)
        state = state.replace(policy=self.algorithm.absorb(state.policy, batch))
        whole = batch.replace(memory=jax.tree.map(lambda x: x[0], batch.memory), critic_memory=play.critic_memory)
        scores, memories = self.algorithm.score(state, whole, coefficients)
        if memories is not None:
            batch = batch.replace(critic_memory=jnp.concatenate([play.critic_memory[None], memories[:-1]]))
            play = play._replace(critic_memory=memories[-1])
        return (
            state,
            play,
            batch,
            scores,
            trace._replace(paid=scores.reward if self.algorithm.streams != ("extrinsic",) else None),
        )

    def rollout(self, policy: Policy, play: Play) -> tuple[Play, tuple[Batch, Trace]]:
        """The batch holds the actor's memory from before every row, [T, B, M]."""
        after, (batch, trace) = jax.lax.scan(
            lambda play, _: self._step(policy, play), play._replace(replay=None), length=self.shape[0]
        )
        columns = [*zip(batch.obs, batch.outcomes.next_obs, strict=True), (batch.outcomes.reward,)]
        finite = [sum((~jnp.isfinite(x)).any((0, *range(2, x.ndim))) for x in each) == 0 for each in columns]
        return after._replace(replay=play.replay), (batch, trace._replace(finite=jnp.stack(finite)))

    def cut(self, batch: Batch) -> Batch:
        """From [T, B] to [pieces, L]. Of the memories, only each piece's first is kept."""
        length = self.pace.sequence_length
        by_agent = jax.tree.map(lambda x: x.swapaxes(0, 1), batch)
        pieces = jax.tree.map(lambda x: x.reshape(self.rows // length, length, *x.shape[2:]), by_agent)
        memory, critic_memory = jax.tree.map(lambda x: x[:, :1], (pieces.memory, pieces.critic_memory))
        return pieces.replace(memory=memory, critic_memory=critic_memory)

    def _step(self, policy: Policy, play: Play) -> tuple[Play, Any]:
        name, (key, act_key) = self.behavior, jax.random.split(play.key)
        (obs, action_mask), valid = self.scene.observe(play.scene)[name], play.scene.present[name]
        first = None if play.memory is None else play.totals.length == 0
        memory = None if first is None else jnp.where(first[:, None], 0, play.memory)
        decision = self.algorithm.act(policy, obs, action_mask, act_key, memory)
        scene, outcomes, last_views = self.scene.step(play.scene, {name: decision.env_action})
        reward, terminated, truncated, _ = outcomes[name]
        reward = jnp.float32(reward)

        totals = play.totals._replace(reward=play.totals.reward + reward, length=play.totals.length + valid)
        ended, at_horizon = terminated | truncated, totals.length % self.pace.time_horizon == 0
        followed = Outcomes(
            last_views[name].obs, reward, jnp.zeros_like(reward), terminated, (truncated | at_horizon) & ~terminated
        )
        batch = Batch(obs, action_mask, decision.action, decision.log_prob, valid, followed, first=first, memory=memory)
        going = jax.tree.map(lambda total: jnp.where(ended, 0, total), totals)
        play = Play(scene, going, key, decision.memory, play.critic_memory)
        return play, (batch, Trace(valid, ended, totals, decision.entropy))
