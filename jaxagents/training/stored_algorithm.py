"""What a checkpoint says of its algorithm, and making that algorithm again without the run's config."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from jaxagents.algos.algorithm import Algorithm
from jaxagents.algos.batch import Batch
from jaxagents.algos.learning import LearnerState
from jaxagents.algos.ppo import PPO
from jaxagents.algos.reward_scale import RewardScale
from jaxagents.algos.rewards.signal import Signal
from jaxagents.errors import ExportError
from jaxagents.export.verify import require_exportable
from jaxagents.nets.actor import Policy
from jaxagents.nets.branches import split_shared_layer
from jaxagents.results import own_code
from jaxagents.results.checkpoint import Checkpoint, to_arrays
from jaxagents.results.notes import FIELDS, PLUGIN, SIGNALS, TRAINER, UNEXPORTABLE
from jaxagents.training import registry


class _Unpaid(Signal):
    """Gives a stream its name, which is all that a critic needs of it."""

    def reward(self, state: Any, batch: Batch, strength: Any) -> jax.Array:
        return jnp.zeros(batch.valid.shape)


def algorithm_notes(algorithm: Algorithm, trainer_type: str | None = None) -> dict[str, Any]:
    kind = type(algorithm)
    registered = (name for name, each in registry.TRAINERS.items() if each is kind)
    values = {field.name: getattr(algorithm, field.name) for field in dataclasses.fields(algorithm)}
    return {
        TRAINER: trainer_type or next(registered, kind.__name__),
        PLUGIN: own_code.plugin_of(kind, *algorithm.actor.architecture.own_parts.values()),
        FIELDS: {name: value for name, value in values.items() if isinstance(value, bool | int | float | str)},
        SIGNALS: sorted(algorithm.streams),
    }


def has_own_act(algorithm: Algorithm) -> bool:
    return type(algorithm).act is not Algorithm.act


def export_fault(algorithm: Algorithm, policy: Policy) -> str | None:
    """Returns why the policy has no ONNX form, or None if it has one."""
    if has_own_act(algorithm):
        return f"{type(algorithm).__name__} has its own act, which cannot be exported to ONNX."
    try:
        require_exportable(algorithm.actor, policy)
    except ExportError as error:
        return str(error)
    return None


def checkpoint_of(
    behavior: str, algorithm: Algorithm, state: LearnerState, trainer_type: str | None = None
) -> Checkpoint:
    """Makes one for a state that no session has trained. Its counters are 0."""
    notes = algorithm_notes(algorithm, trainer_type) | {UNEXPORTABLE: export_fault(algorithm, state.policy)}
    arrays = split_shared_layer(to_arrays(state), algorithm.actor.spec.action_spec)
    kept = {key: note for key, note in notes.items() if note is not None}
    return Checkpoint(behavior, 0, 0, None, algorithm.actor, arrays, kept)


def stored_algorithm(checkpoint: Checkpoint) -> Algorithm:
    """Returns one that acts and values as the checkpoint's did. It lacks the reward signals, so it cannot train."""
    notes = checkpoint.notes
    name = notes.get(TRAINER, "ppo")
    if not (kind := registry.TRAINERS.get(name)):
        raise own_code.MissingPlugin(f"the trainer_type {name}", notes.get(PLUGIN))
    fields = dict(notes.get(FIELDS, {}))
    if issubclass(kind, PPO) and FIELDS not in notes:
        fields["shared_critic"] = not any(path.startswith("critic/body/") for path in checkpoint.arrays)
    known = {field.name for field in dataclasses.fields(kind) if field.init}
    signals = tuple(type(stream, (_Unpaid,), {"name": stream})() for stream in notes.get(SIGNALS, ["extrinsic"]))
    return kind(checkpoint.actor, signals, **{key: value for key, value in fields.items() if key in known})


def stored_networks(checkpoint: Checkpoint, algorithm: Algorithm) -> LearnerState:
    """Returns the state without its optimizers and its reward signals."""

    def blank() -> LearnerState:
        state = algorithm.init_networks(jax.random.PRNGKey(0)).replace(opt_state=None, key=None)
        is_scaled = any(path.startswith("reward_scale/") for path in checkpoint.arrays)
        return state.replace(reward_scale=RewardScale.create()) if is_scaled else state

    return checkpoint.restore_whole(jax.eval_shape(blank))
