"""What one behavior does with a rollout on the device, for each of the two ways to learn."""

import abc
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxagents.algos.algorithm import Demonstrations
from jaxagents.algos.batch import Batch
from jaxagents.algos.learning import LearnerState
from jaxagents.drivers.device.buffers import DeviceBuffer, DeviceReplay, ReplayState
from jaxagents.drivers.device.ring import Ring, cut_into_sequences
from jaxagents.drivers.rounds import Round, UpdateCount, on_policy_round, replay_intervals, replay_round
from jaxagents.env.source import split_team
from jaxagents.runtime.data_parallel import DataParallel
from jaxagents.specs import Array
from jaxagents.training.update_schedule import UpdateSchedule

_USUAL_BURST_ROWS = 512  # These are enough to hide a call's overhead, and few enough that acting keeps up.


class Kept(NamedTuple):
    """What a behavior's learning carries from one rollout to the next."""

    critic_memory: Any  # [B, the algorithm's `critic_memory_size`], or None.
    replay: Any = None


@dataclass(frozen=True)
class DeviceLearning(abc.ABC):
    """The static part of one behavior."""

    name: str
    algorithm: Any
    schedule: UpdateSchedule
    teams: tuple[str, ...]  # As the task spells them.
    agents: int  # The B of its batches. In self-play these are one team's.
    self_play: bool
    data_parallel: DataParallel

    @property
    @abc.abstractmethod
    def wanted_rows(self) -> int:
        """The fewest rows that a rollout should have."""

    @abc.abstractmethod
    def learn(
        self,
        state: LearnerState,
        kept: Kept,
        batch: Batch,
        sound: Array,
        coefficients: Any,
        demonstrations: Demonstrations | None,
    ) -> tuple[Round, Kept]:
        """Learns from a rollout, which is `sound` unless it holds NaN or infinity."""

    def live_teams(self, learning_team: int | None) -> list[str]:
        """Returns the teams that play the present policy. The others play snapshots."""
        return [team for team in self.teams if not self.self_play or split_team(team)[1] == learning_team]

    def blank_critic_memory(self) -> jax.Array | None:
        size = self.algorithm.critic_memory_size
        return jnp.zeros((self.agents, size)) if size else None


@dataclass(frozen=True)
class OnPolicyLearning(DeviceLearning):
    """Each rollout is one buffer."""

    @property
    def wanted_rows(self) -> int:
        return self.schedule.buffer_size

    def learn(
        self,
        state: LearnerState,
        kept: Kept,
        batch: Batch,
        sound: Array,
        coefficients: Any,
        demonstrations: Demonstrations | None,
    ) -> tuple[Round, Kept]:
        buffer = DeviceBuffer(self, batch, kept.critic_memory, coefficients, demonstrations)
        return on_policy_round(self.algorithm, self.schedule, state, buffer), Kept(buffer.critic_memory)


@dataclass(frozen=True)
class ReplayLearning(DeviceLearning):
    """Each rollout is short, and is followed by the updates that it has earned."""

    @property
    def wanted_rows(self) -> int:
        return min(_USUAL_BURST_ROWS, self.schedule.time_horizon * self.agents, self.schedule.buffer_size)

    def empty_replay(self, like: Batch) -> ReplayState:
        """Makes one for rollouts with the shapes of `like`."""
        schedule = self.schedule

        def as_stored(batch: Batch) -> Batch:
            memory = jax.tree.map(
                lambda x: jnp.broadcast_to(x, (len(batch.valid), *x.shape)), self.blank_critic_memory()
            )
            return cut_into_sequences(batch.replace(critic_memory=memory), schedule.sequence_length)

        capacity = max(schedule.buffer_size, like.valid.size) // schedule.sequence_length
        linked = self.algorithm.batch_needs.n_step > 1
        ring = Ring.empty(jax.eval_shape(as_stored, like), capacity, self.agents, linked=linked)
        unanswered = [jnp.float32(-schedule.buffer_init_steps) for _ in replay_intervals(self.algorithm, schedule)]
        return ReplayState(ring, jnp.int32(0), unanswered, jnp.float32(0))

    def holding(self, fresh: ReplayState, ring: Ring, step: int) -> ReplayState:
        """Returns the replay with the ring that was saved at `step`, so that no warm-up is repeated."""
        warm_up_left = max(0, self.schedule.buffer_init_steps - step)
        return fresh._replace(
            ring=ring,
            added=jnp.minimum(ring.filled, self.schedule.minibatch_sequences),
            unanswered_steps=[jnp.float32(-warm_up_left) for _ in fresh.unanswered_steps],
        )

    def learn(
        self,
        state: LearnerState,
        kept: Kept,
        batch: Batch,
        sound: Array,
        coefficients: Any,
        demonstrations: Demonstrations | None,
    ) -> tuple[Round, Kept]:
        buffer = DeviceReplay(kept.replay, sound, self, batch, kept.critic_memory, coefficients, demonstrations)
        new_steps = sound * jnp.sum(batch.valid)
        step = kept.replay.step + new_steps
        pace = self.schedule.pace_at(step)
        # Below 0 these count the warm-up, whose length does not depend on the pace.
        waiting = kept.replay.unanswered_steps
        counts = [UpdateCount(steps + new_steps * jnp.where(steps < 0, 1, pace)) for steps in waiting]
        result, counts = replay_round(self.algorithm, self.schedule, state, buffer, counts)
        # Only the difference is carried on, since a float32 could not count the steps of a long run.
        intervals = replay_intervals(self.algorithm, self.schedule).values()
        unanswered = [count.steps - count.updates * interval for count, interval in zip(counts, intervals, strict=True)]
        return result, Kept(buffer.critic_memory, buffer.replay._replace(unanswered_steps=unanswered, step=step))
