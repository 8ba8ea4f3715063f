"""Training an actor on recordings alone, into a run folder like any other."""

import math
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from jaxagents.algos.batch import Batch
from jaxagents.algos.cloning import LOSS, Cloning
from jaxagents.algos.learning import ADAM
from jaxagents.config.behavior import memory_length
from jaxagents.data.demonstrations import RecordedEpisodes, require_alike
from jaxagents.env.source import split_team
from jaxagents.env.unity.demo_reader import read_recordings
from jaxagents.errors import ConfigError, DemonstrationError
from jaxagents.log import logger
from jaxagents.nets.actor import Policy
from jaxagents.runtime.compiled import call
from jaxagents.training.behavior import Behavior
from jaxagents.training.session import Session

_USUAL_GRADIENT_STEPS = 5000
_FEWEST_EPOCHS = 10
_REPORTS = 10  # So many lines of progress are printed.


class CloneOptions(NamedTuple):
    epochs: int | None  # By default, enough for the usual number of gradient steps.
    batch_size: int
    learning_rate: float  # It falls linearly to 0.
    held_out: float  # The share of episodes.


def clone(session: Session, path: Path, behavior_name: str | None, options: CloneOptions) -> None:
    """Teaches a behavior the recordings at `path`. Without a name, it is the behavior that they were made with."""
    settings = session.settings
    recordings = read_recordings(path, settings.env_settings.float_image_order)
    file, first = next(iter(recordings.items()))
    if not first.branches_known:
        raise DemonstrationError(
            f"{file} holds the choices of actuator components, but not how many each has, which only the scene knows. "
            "Train on the scene with 'behavioral_cloning' instead."
        )
    name = split_team(behavior_name or first.behavior)[0]
    if name not in settings.behaviors and not settings.default_settings:
        raise ConfigError(
            f"The config has no entry for {name!r}, the behavior of {file}. Choose one with --behavior: "
            f"{', '.join(settings.behaviors) or 'it has none'}."
        )
    require_alike(recordings)
    episodes = RecordedEpisodes(name, first.spec, recordings)
    (behavior,) = session.admit({name: first.spec}, {})
    _train(session, behavior, _split(behavior, episodes, options.held_out), options)


def _split(behavior: Behavior, episodes: RecordedEpisodes, share: float) -> dict[str, Batch]:
    """Returns the training episodes and then any that are held out, each under a label for the console."""
    count = len(episodes.lengths)
    held = min(math.ceil(share * count), count - 1)
    if share and not held:
        logger.warning("There is only one episode, so none is held out, and the error on new ones is unknown.")
    order = behavior.generator("split").permutation(count)
    parts = {f"{count - held} training episodes": order[held:], f"{held} held out": order[:held]}
    length = memory_length(behavior.settings)
    memory_size = behavior.algorithm.actor.architecture.memory_size
    return {label: episodes.batch(length, memory_size, chosen) for label, chosen in parts.items() if len(chosen)}


def _train(session: Session, behavior: Behavior, parts: dict[str, Batch], options: CloneOptions) -> None:
    taught = next(iter(parts.values()))
    sequences = max(1, options.batch_size // memory_length(behavior.settings))
    cloning = Cloning(behavior.algorithm.actor, sequences, num_epoch=1)
    minibatches, _ = cloning.layout(taught.valid.shape[1])
    epochs = options.epochs or max(_FEWEST_EPOCHS, math.ceil(_USUAL_GRADIENT_STEPS / minibatches))
    state = behavior.learner.state
    policy = call(behavior.algorithm.absorb, state.policy, taught)
    state = state.replace(policy=policy, cloning=ADAM.init(policy.params))
    for epoch in range(1, epochs + 1):
        rate = np.float32(options.learning_rate * (1 - (epoch - 1) / epochs))
        state, metrics = call(cloning.update, state, taught, rate)
        if not np.isfinite(metrics[LOSS]):
            raise ConfigError(f"Cloning diverged in epoch {epoch}, so the run ends before it. Lower --learning-rate.")
        behavior.record_update(state, metrics, minibatches)
        if session.stop.made or epoch * _REPORTS // epochs > (epoch - 1) * _REPORTS // epochs:
            errors = [f"On {label}: {_errors(cloning, state.policy, batch)}." for label, batch in parts.items()]
            logger.info(f"{behavior.name}. Epoch {epoch} of {epochs}. Loss: {metrics[LOSS]:.4f}. {' '.join(errors)}")
        if session.stop.made:
            break


def _errors(cloning: Cloning, policy: Policy, batch: Batch) -> str:
    distance, wrong = jax.device_get(call(cloning.errors, policy, batch))
    actions = cloning.actor.spec.action_spec
    parts = []
    if actions.continuous_size:
        parts.append(f"continuous error {distance:.3f}")
    if actions.discrete_size:
        parts.append(f"{wrong:.1%} of choices wrong")
    return ", ".join(parts)
