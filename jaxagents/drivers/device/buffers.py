"""The buffers that a round of learning uses on the device. They live only while the round is traced."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxagents.algos.algorithm import Demonstrations
from jaxagents.algos.batch import Batch
from jaxagents.algos.learning import LearnerState, Metrics, mean_metrics, repeat_update, shuffled_minibatches
from jaxagents.drivers.device.ring import Ring, cut_into_sequences, minibatch_of
from jaxagents.drivers.rounds import AlgorithmMethod, Round
from jaxagents.specs import Array

if TYPE_CHECKING:
    from jaxagents.drivers.device.learning import DeviceLearning


class RolloutExperience:
    """The `Experience` of one rollout. `batch` holds the memories from before every row."""

    def __init__(
        self,
        learning: "DeviceLearning",
        batch: Batch,
        critic_memory: Any,
        coefficients: Any,
        demonstrations: Demonstrations | None,
    ) -> None:
        self.critic_memory = critic_memory  # It is from before the rollout, and `evaluate` moves it to after.
        self._learning = learning
        self._schedule = learning.schedule
        self._batch = batch
        self._coefficients = coefficients
        self._demonstrations = demonstrations

    def absorb(self, state: LearnerState) -> LearnerState:
        if state.largest_group is not None and self._batch.mates:
            state = state.replace(
                largest_group=jnp.maximum(state.largest_group, 1 + self._batch.mates.present.shape[-1])
            )
        return state.replace(policy=self._learning.algorithm.absorb(state.policy, self._batch))

    def evaluate(self, method: AlgorithmMethod, state: LearnerState) -> Any:
        """Returns arrays [T, B, ...]."""
        first_memory = jax.tree.map(lambda x: x[0], self._batch.memory)
        whole = self._batch.replace(memory=first_memory, critic_memory=self.critic_memory)
        values, memories = method(state, whole, self._coefficients)
        if memories is not None:
            before_each_row = jnp.concatenate([self.critic_memory[None], memories[:-1]])
            self._batch = self._batch.replace(critic_memory=before_each_row)
            self.critic_memory = memories[-1]
        return values

    def _repeat(
        self, method: AlgorithmMethod, state: LearnerState, minibatch: Callable[[jax.Array], Batch], count: Any
    ) -> tuple[LearnerState, Metrics]:
        def update(state: LearnerState, batch: Batch) -> tuple[LearnerState, Metrics]:
            return method(state, batch, self._coefficients, self._demonstrations)

        divided = self._learning.data_parallel.divided
        state, sums = repeat_update(update, state, lambda index: divided(minibatch(index)), count)
        return state, mean_metrics(sums, count)


class DeviceBuffer(RolloutExperience):
    """The `OnPolicyBuffer` of the device."""

    def over_trajectories(
        self, method: AlgorithmMethod, state: LearnerState, scores: Any
    ) -> tuple[LearnerState, Any, Metrics]:
        return method(state, scores, self._coefficients)

    def train(
        self, method: AlgorithmMethod, state: LearnerState, targets: Any, epochs: int
    ) -> tuple[LearnerState, Metrics, int]:
        schedule = self._schedule
        # The compiler drops the outcomes if nothing reads them.
        sequences = cut_into_sequences(self._batch.replace(targets=targets), schedule.sequence_length)
        count = len(sequences.valid)
        key, order_key = jax.random.split(state.key)
        size = min(schedule.minibatch_sequences, count)
        order = shuffled_minibatches(order_key, epochs, count, schedule.minibatches(count), size)
        state, metrics = self._repeat(
            method, state.replace(key=key), lambda index: minibatch_of(sequences, order[index]), len(order)
        )
        return state, metrics, len(order)

    def repeat(self, learn: Callable[[LearnerState], Round], state: LearnerState, count: int) -> Round:
        """Every call starts from the critic's memory before the rollout, and the last one's memory is kept."""
        batch = self._batch
        memory_before = self.critic_memory

        def step(state: LearnerState, _: None) -> tuple[LearnerState, Any]:
            self._batch = batch
            self.critic_memory = memory_before
            state, *result = learn(state)
            return state, (result, self.critic_memory)

        state, (results, memories) = jax.lax.scan(step, state, length=count)
        self._batch = batch
        self.critic_memory = None if memories is None else memories[-1]
        return Round(state, *results)

    def once(self, method: AlgorithmMethod, state: LearnerState) -> tuple[LearnerState, Metrics]:
        return method(state, self._coefficients, self._demonstrations)


class ReplayState(NamedTuple):
    """What a replay on the device carries from one rollout to the next."""

    ring: Ring
    added: jax.Array  # The sequences so far. Counting stops at a minibatch of them, so that it cannot overflow.
    unanswered_steps: list[jax.Array]  # For each kind of update, the steps that none has been taken for yet.
    step: jax.Array  # The behavior's, as a float. It only sets the pace.


class DeviceReplay(RolloutExperience):
    """The `ReplayBuffer` of the device. A metric is NaN if no gradient step was due."""

    def __init__(self, replay: ReplayState, sound: Array, *experience: Any) -> None:
        """A rollout that is not `sound` goes into the replay as padding."""
        super().__init__(*experience)
        self.replay = replay
        self._sound = sound

    def keep_new_rows(self) -> jax.Array:
        batch = jax.tree.map(lambda x: jnp.where(self._sound, x, jnp.zeros_like(x)), self._batch)
        new = cut_into_sequences(batch, self._schedule.sequence_length)
        added = jnp.minimum(self.replay.added + len(new.valid), self._schedule.minibatch_sequences)
        self.replay = self.replay._replace(ring=self.replay.ring.insert(new), added=added)
        return added

    def train(self, method: AlgorithmMethod, state: LearnerState, count: jax.Array) -> tuple[LearnerState, Metrics]:
        key, sample_key = jax.random.split(state.key)
        n_step = self._learning.algorithm.batch_needs.n_step
        ring = self.replay.ring

        def minibatch(index: jax.Array) -> Batch:
            index_key = jax.random.fold_in(sample_key, index)
            return ring.minibatch(ring.draw(index_key, self._schedule), n_step)

        return self._repeat(method, state.replace(key=key), minibatch, count)
