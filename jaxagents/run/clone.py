"""Training an actor on recordings alone, into a run folder like any other."""

import math
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from jaxagents.algos.batch import Batch
from jaxagents.algos.cloning import LOSS, Cloning
from jaxagents.algos.learning import ADAM
from jaxagents.env.source import split_team
from jaxagents.errors import ConfigError, DemonstrationError
from jaxagents.log import logger
from jaxagents.run.compiled import call
from jaxagents.run.demonstrations import RecordedEpisodes, read_recordings, require_alike
from jaxagents.run.learner import Learner
from jaxagents.run.session import Session

_USUAL_GRADIENT_STEPS, _FEWEST_EPOCHS, _REPORTS = 5000, 10, 10


class Course(NamedTuple):
    epochs: int | None  # By default, enough for the usual number of gradient steps.
    batch_size: int
    learning_rate: float  # It falls linearly to 0.
    held_out: float  # The share of episodes.


def clone(session: Session, path: Path, behavior: str | None, course: Course) -> None:
    settings = session.settings
    recordings = read_recordings(path, settings.env_settings.float_image_order)
    file, first = next(iter(recordings.items()))
    if not first.branches_known:
        raise DemonstrationError(
            f"{file} holds the choices of actuator components, but not how many each has, which only the scene knows. "
            "Train on the scene with 'behavioral_cloning' instead."
        )
    name = split_team(behavior or first.behavior)[0]
    if name not in settings.behaviors and not settings.default_settings:
        raise ConfigError(
            f"The config has no entry for {name!r}, the behavior of {file}. Choose one with --behavior: "
            f"{', '.join(settings.behaviors) or 'it has none'}."
        )
    require_alike(recordings)
    episodes = RecordedEpisodes(name, first.spec, recordings)
    (learner,) = session.admit({name: first.spec}, {})
    parts = _split(learner, episodes, course.held_out)
    _train(session, learner, parts, course)


def _split(learner: Learner, episodes: RecordedEpisodes, share: float) -> dict[str, Batch]:
    count = len(episodes.lengths)
    held = min(math.ceil(share * count), count - 1)
    if share and not held:
        logger.warning("There is only one episode, so none is held out, and the error on new ones is unknown.")
    order, memory_size = learner.generator("split").permutation(count), learner.algorithm.actor.architecture.memory_size
    parts = {f"{count - held} training episodes": order[held:], f"{held} held out": order[:held]}
    shape = learner.pace.sequence_length, memory_size
    return {label: episodes.batch(*shape, chosen) for label, chosen in parts.items() if len(chosen)}


def _train(session: Session, learner: Learner, parts: dict[str, Batch], course: Course) -> None:
    (taught, *_), sequences = parts.values(), max(1, course.batch_size // learner.pace.sequence_length)
    cloning = Cloning(learner.algorithm.actor, sequences, num_epoch=1)
    minibatches, _ = cloning.layout(taught.valid.shape[1])
    epochs = course.epochs or max(_FEWEST_EPOCHS, math.ceil(_USUAL_GRADIENT_STEPS / minibatches))
    policy = call(learner.algorithm, "absorb", learner.state.policy, taught)
    learner.state = learner.state.replace(policy=policy, cloning=ADAM.init(policy.params))
    for epoch in range(1, epochs + 1):
        rate = np.float32(course.learning_rate * (1 - (epoch - 1) / epochs))
        state, metrics = call(cloning, "update", learner.state, taught, rate)
        if not np.isfinite(metrics[LOSS]):
            raise ConfigError(f"Cloning diverged in epoch {epoch}, so the run ends before it. Lower --learning-rate.")
        learner.record_update(state, metrics, minibatches)
        if session.stop.made or epoch * _REPORTS // epochs > (epoch - 1) * _REPORTS // epochs:
            errors = [f"On {label}: {_errors(cloning, learner, batch)}" for label, batch in parts.items()]
            logger.info(
                ". ".join([f"{learner.name}. Epoch {epoch} of {epochs}. Loss: {metrics[LOSS]:.4f}", *errors]) + "."
            )
        if session.stop.made:
            break


def _errors(cloning: Cloning, learner: Learner, batch: Batch) -> str:
    distance, wrong = jax.device_get(call(cloning, "errors", learner.state.policy, batch))
    actions = learner.spec.action_spec
    parts = [f"continuous error {distance:.3f}"] * bool(actions.continuous_size)
    return ", ".join(parts + [f"{wrong:.1%} of choices wrong"] * bool(actions.discrete_size))
