"""A learner's whole state as one safetensors file, with versioned JSON in its header."""

import dataclasses
import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar

import jax
import numpy as np
import safetensors
import safetensors.numpy

from jaxagents.data.replay import SEQUENCES_KEY
from jaxagents.errors import JaxAgentsError
from jaxagents.nets.actor import Actor, Policy, init_policy
from jaxagents.nets.architecture import OWN_PARTS, Architecture
from jaxagents.nets.branches import join_shared_layer, split_shared_layer
from jaxagents.results import own_code
from jaxagents.results.notes import PLUGIN, TRAINER
from jaxagents.specs import ActionSpec, BehaviorSpec, ObservationSpec

FORMAT_VERSION = 2  # Version 1 lacks the fields of `Architecture` after `encoder`, whose defaults hold for it.
_HEADER_KEY = "jaxagents"
Tree = TypeVar("Tree")


class DamagedCheckpoint(JaxAgentsError):
    """The file is there, but cannot be read as a checkpoint."""


class Checkpoint(NamedTuple):
    """The actor's description travels with the arrays, so a checkpoint exports without its config or its scene."""

    behavior: str
    step: int
    gradient_steps: int
    reward: float | None  # The mean return of the last `return_window` episodes, with their group's rewards.
    actor: Actor
    arrays: Mapping[str, np.ndarray]  # By pytree path, with a layer for each discrete branch.
    notes: Mapping[str, Any]  # Whatever else resuming needs, as JSON.

    def to_bytes(self) -> bytes:
        architecture = self.actor.architecture
        own_code.remember(self.notes.get(TRAINER, ""), architecture.own_parts)
        arrays = {name: np.require(array, requirements="C") for name, array in self.arrays.items()}
        header = {
            "format_version": FORMAT_VERSION,
            **{key: getattr(self, key) for key in ("behavior", "step", "gradient_steps", "reward", "notes")},
            "spec": dataclasses.asdict(self.actor.spec),
            "architecture": vars(architecture)
            | {part: own_code.name_of(function) for part, function in architecture.own_parts.items()},
            "squashed": self.actor.squashed,
            **({"greedy": True} if self.actor.greedy else {}),
            "crc32": checksum(arrays),
        }
        return safetensors.numpy.save(arrays, {_HEADER_KEY: json.dumps(header, default=lambda member: member.value)})

    @classmethod
    def read(cls, path: Path, *, arrays: bool = True) -> Self:
        if path.suffix in (".pt", ".onnx"):
            raise JaxAgentsError(
                f"{path} is not a jaxagents checkpoint, whose name ends in .safetensors. Look beside it."
            )
        if not path.is_file():
            raise JaxAgentsError(f"There is no checkpoint at {path}. Check the path.")
        try:
            with safetensors.safe_open(path, "numpy") as file:
                if SEQUENCES_KEY in file.keys():  # noqa: SIM118
                    raise JaxAgentsError(f"{path} is a replay, not a checkpoint. Use checkpoint.safetensors beside it.")
                header = json.loads(file.metadata()[_HEADER_KEY])
                if header["format_version"] > FORMAT_VERSION:
                    raise JaxAgentsError(f"{path} was written by a newer jaxagents. Upgrade to read it.")
                values = {name: file.get_tensor(name) for name in (file.keys() if arrays else ())}
            if arrays and "crc32" in header and header["crc32"] != checksum(values):
                raise ValueError("its arrays do not match their checksum")
            counts = int(header["step"]), int(header["gradient_steps"])
            return cls(header["behavior"], *counts, header["reward"], _actor(header), values, header.get("notes", {}))
        except (safetensors.SafetensorError, OSError, KeyError, TypeError, ValueError) as error:
            raise DamagedCheckpoint(f"{path} is damaged or is not a jaxagents checkpoint ({error}).") from None

    @classmethod
    def if_whole(cls, path: Path, *, arrays: bool = False) -> Self | None:
        """Returns None if the file cannot be read, since an old, damaged one must not stop a run."""
        try:
            return cls.read(path, arrays=arrays)
        except JaxAgentsError:
            return None

    def restore(self, template: Tree, actions: ActionSpec | None = None) -> tuple[Tree, list[str]]:
        """Returns `template` with every saved array that fits, and a line for each of its arrays that none fits.

        `actions` are those that the template was made for, if they may differ from the checkpoint's.
        """
        actions = actions or self.actor.spec.action_spec
        leaves = named_leaves(template)
        restored: dict[str, Any] = {}
        misfits = []
        for name, needed in split_shared_layer(leaves, actions).items():
            saved = self.arrays.get(name)
            shapes = [needed.shape]
            if "/normalizer/" in name and name.endswith("/count"):  # A sensor that has grown has one for each value.
                shapes.append(leaves[f"{name.removesuffix('count')}mean"].shape)
            fits = saved is not None and saved.shape in shapes and saved.dtype == needed.dtype
            restored[name] = saved if fits else needed
            if not fits:
                misfits.append(f"{name} is {'not saved' if saved is None else saved.shape} but needs {needed.shape}")
        return from_arrays(restored, template, actions), misfits

    def policy(self) -> Policy:
        shapes = jax.eval_shape(lambda: init_policy(self.actor, jax.random.PRNGKey(0)))
        return self.restore_whole({"policy": shapes})["policy"]

    def restore_whole(self, shapes: Tree) -> Tree:
        """Returns the saved arrays for a pytree of shapes, and raises unless all are there."""
        restored, misfits = self.restore(jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes))
        if misfits:
            own = self.actor.architecture.own_parts
            fault = "was trained with another network than your code now makes" if own else "is damaged"
            raise JaxAgentsError(f"The checkpoint of {self.behavior!r} {fault}: {misfits[0]}.")
        return restored


def to_arrays(state: Any) -> dict[str, np.ndarray]:
    """Returns a pytree's arrays by path, such as `policy/params/head/mean/kernel`."""
    return {name: np.asarray(leaf) for name, leaf in named_leaves(state).items()}


def from_arrays(arrays: Mapping[str, np.ndarray], template: Tree, actions: ActionSpec) -> Tree:
    """Returns a pytree like `template`, from arrays that have a layer for each discrete branch."""
    joined = join_shared_layer(arrays, named_leaves(template), actions)
    return jax.tree.unflatten(jax.tree.structure(template), joined.values())


def checksum(arrays: Mapping[str, np.ndarray]) -> int:
    total = 0
    for name in sorted(arrays):
        total = zlib.crc32(arrays[name].tobytes(), total)
    return total


def named_leaves(tree: Any) -> dict[str, Any]:
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="/"): leaf for path, leaf in leaves}


def spec_from(fields: Mapping[str, Any]) -> BehaviorSpec:
    """Undoes `dataclasses.asdict`."""
    sensors = [ObservationSpec(**sensor) for sensor in fields["observation_specs"]]
    return BehaviorSpec(sensors, ActionSpec(**fields["action_spec"]))


def _actor(header: Mapping[str, Any]) -> Actor:
    notes = header.get("notes", {})
    fields: dict[str, Any] = {
        key: tuple(value) if isinstance(value, list) else value for key, value in header["architecture"].items()
    }
    for part in OWN_PARTS:
        if name := fields.get(part):
            fields[part] = own_code.find(notes.get(TRAINER, ""), part, name, notes.get(PLUGIN))
    return Actor(
        spec_from(header["spec"]),
        Architecture(**fields),
        header.get("squashed", False),
        header.get("greedy", False),
    )
