"""A round of learning, from one buffer or from a replay. Both drivers run these, each with a buffer of its own.

On the device a round is traced into one program. On the host it runs as Python, and its buffer compiles the parts.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from jaxagents.algos.algorithm import Algorithm
from jaxagents.algos.learning import LearnerState, Metrics, mean_metrics, merge_metrics
from jaxagents.algos.on_policy import OnPolicyAlgorithm
from jaxagents.data.replay import Replay
from jaxagents.log import logger
from jaxagents.results.folder import RunFolder
from jaxagents.training.behavior import Behavior
from jaxagents.training.update_schedule import UpdateSchedule

AlgorithmMethod = Callable[..., Any]  # A bound method of the algorithm.


class Experience(Protocol):
    """The rows that are new in this round. It also holds the round's coefficients and demonstrations."""

    def absorb(self, state: LearnerState) -> LearnerState:
        """Adds the new rows to the normaliser."""

    def evaluate(self, method: AlgorithmMethod, state: LearnerState) -> Any:
        """Runs `method(state, batch, coefficients)` over the new rows, in time order, and returns its first result.

        Its second result is the critic's memories, which are kept with the rows. A host with no rows returns None.
        """


class OnPolicyBuffer(Experience, Protocol):
    def over_trajectories(
        self, method: AlgorithmMethod, state: LearnerState, scores: Any
    ) -> tuple[LearnerState, Any, Metrics]:
        """Runs `method(state, scores, coefficients)` on the whole buffer at once."""

    def train(
        self, method: AlgorithmMethod, state: LearnerState, targets: Any, epochs: int
    ) -> tuple[LearnerState, Metrics, int]:
        """Runs `method` on every minibatch of the epochs. Returns the mean metrics and the number of minibatches."""

    def repeat(self, learn: Callable[[LearnerState], "Round"], state: LearnerState, count: int) -> "Round":
        """Calls `learn` so many times in a row. Each of the results but the state gains a first axis of `count`."""

    def once(self, method: AlgorithmMethod, state: LearnerState) -> tuple[LearnerState, Metrics]:
        """Runs `method(state, coefficients, demonstrations)`."""


class ReplayBuffer(Experience, Protocol):
    def keep_new_rows(self) -> Any:
        """Sees that the new rows are in the replay. Returns how many sequences have ever been put into it."""

    def train(self, method: AlgorithmMethod, state: LearnerState, count: Any) -> tuple[LearnerState, Metrics]:
        """Runs `method` on `count` minibatches, drawn with replacement. Returns the mean metrics."""


class Round(NamedTuple):
    state: LearnerState
    metrics: Metrics
    gradient_steps: Any
    rewards: Any  # What each stream paid for the new rows, or None if the scene's rewards are all there is.


class UpdateCount(NamedTuple):
    """How many steps have been played since the warm-up, and how many updates of one kind have answered them."""

    steps: Any
    updates: Any = 0

    def owed(self, steps_per_update: float) -> Any:
        """Returns the number of updates that are due. As in ML-Agents, one is due only once its steps are exceeded."""
        numpy: Any = jnp if isinstance(self.steps, jax.Array) else np
        earned = numpy.ceil(self.steps / steps_per_update).astype(int) - 1
        return numpy.maximum(earned - self.updates, 0)


def on_policy_round(
    algorithm: OnPolicyAlgorithm, schedule: UpdateSchedule, state: LearnerState, buffer: OnPolicyBuffer
) -> Round:
    """Learns from a buffer that is then thrown away. With `refresh_advantages`, it is scored anew for each epoch."""

    def score_and_train(state: LearnerState, epochs: int = 1) -> Round:
        scores = buffer.evaluate(algorithm.scores_and_memories, state)
        state, targets, metrics = buffer.over_trajectories(algorithm.prepare_targets, state, scores)
        state, losses, gradient_steps = buffer.train(algorithm.learn_from_minibatch, state, targets, epochs)
        rewards = scores.reward if scores and _has_other_rewards(algorithm) else None
        return Round(state, metrics | losses, gradient_steps, rewards)

    state = buffer.absorb(state)
    if schedule.refresh_advantages:
        result = _as_one_round(buffer.repeat(score_and_train, state, schedule.num_epoch))
    else:
        result = score_and_train(state, schedule.num_epoch)
    if not algorithm.cloning:
        return result
    state, cloning_losses = buffer.once(algorithm.clone, result.state)
    return result._replace(state=state, metrics=merge_metrics(result.metrics, cloning_losses))


def _as_one_round(epochs: Round) -> Round:
    """Averages over the first axis. The rewards are the first epoch's, from before any signal learnt these rows."""
    sums = {tag: values.sum() for tag, values in epochs.metrics.items()}
    metrics = mean_metrics(sums, len(epochs.gradient_steps))
    rewards = None if epochs.rewards is None else epochs.rewards[0]
    return Round(epochs.state, metrics, epochs.gradient_steps.sum(), rewards)


def replay_intervals(algorithm: Algorithm, schedule: UpdateSchedule) -> dict[AlgorithmMethod, float]:
    """Returns the kinds of update from a replay, in order, with the steps between two updates of each."""
    intervals: dict[AlgorithmMethod, float] = {algorithm.learn_from_minibatch: schedule.steps_per_update}
    if algorithm.learned_signals:
        intervals[algorithm.update_signals] = schedule.reward_signal_steps_per_update
    return intervals


def replay_round(
    algorithm: Algorithm,
    schedule: UpdateSchedule,
    state: LearnerState,
    replay: ReplayBuffer,
    counts: Sequence[UpdateCount],
    most_updates: int | None = None,
) -> tuple[Round, list[UpdateCount]]:
    """Stores the new rows, and takes the updates that are due. They wait until there has been a whole minibatch.

    `counts` has an entry for each of the `replay_intervals`, and is returned with this round's updates added. If
    there are more than `most_updates`, the rest stay owed, and the other kinds keep their proportion to them.
    """
    state = replay.absorb(state)
    rewards = None
    if algorithm.critic_memory_size or _has_other_rewards(algorithm):
        rewards = replay.evaluate(algorithm.rewards_and_memories, state)
    ready = replay.keep_new_rows() >= schedule.minibatch_sequences
    metrics: Metrics = {}
    taken = []
    for (method, interval), count in zip(replay_intervals(algorithm, schedule).items(), counts, strict=True):
        owed = ready * count.owed(interval)
        taken.append(
            min(owed, math.ceil(most_updates * schedule.steps_per_update / interval)) if most_updates else owed
        )
        state, losses = replay.train(method, state, taken[-1])
        metrics = merge_metrics(metrics, losses)
    counts = [count._replace(updates=count.updates + more) for count, more in zip(counts, taken, strict=True)]
    return Round(state, metrics, taken[0], rewards if _has_other_rewards(algorithm) else None), counts


def load_replay(behavior: Behavior, replay: Replay, folder: RunFolder) -> bool:
    """Fills the replay of a resumed run from its file, unless its settings refuse, and returns whether it did."""
    path = folder.replay(behavior.name)
    if behavior.settings.hyperparameters.model_dump()["save_replay_buffer"] is False or not path.exists():
        logger.warning(
            f"The replay of {behavior.name} was not kept, so it fills again from empty, after another "
            "buffer_init_steps. 'save_replay_buffer: true' keeps it."
        )
        return False
    replay.load(path)
    logger.info(f"Loaded {replay.sequences.valid.sum()} steps of replay from {path}.")
    if not behavior.learner.update_schedule.save_replay_buffer:
        logger.warning(
            f"The replay of {behavior.name} may now outgrow 512 MiB, so it is no longer saved, and that file holds "
            "only earlier steps. 'save_replay_buffer: true' saves it all the same."
        )
    return True


def _has_other_rewards(algorithm: Algorithm) -> bool:
    return algorithm.streams != ("extrinsic",)
