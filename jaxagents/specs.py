"""What a behavior observes and how it acts. Networks, buffers and the ONNX signature are derived from these.

Specs are pytrees without leaves: they hash, and pass through `jit` and `vmap` as constants. This module does not import
JAX, so that players can be launched and files read without waiting for it.
"""

import enum
import itertools
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self, TypeAlias

import numpy as np
import wrapt

from jaxagents.errors import UnityActionException

if TYPE_CHECKING:
    import jax

    Array: TypeAlias = jax.Array | np.ndarray
else:
    Array = Any

_NO_ACTIONS = np.zeros((0, 0))


class DimensionProperty(enum.IntFlag):
    """What one axis of an observation means."""

    UNSPECIFIED = 0
    NONE = 1
    TRANSLATIONAL_EQUIVARIANCE = 2
    VARIABLE_SIZE = 4


IMAGE_AXES = (DimensionProperty.NONE, *[DimensionProperty.TRANSLATIONAL_EQUIVARIANCE] * 2)  # Channels come first.


class ObservationType(enum.Enum):
    """Whether an observation describes the world or the agent's goal."""

    DEFAULT = 0
    GOAL_SIGNAL = 1


@dataclass(frozen=True)
class ObservationSpec:
    """One sensor. An image's shape is [channels, height, width], and its values lie between 0 and 1.

    Without `dimension_property`, every axis is unspecified. A `compressed` image travels as PNG, so it has 256 levels.
    """

    shape: tuple[int, ...]
    dimension_property: tuple[DimensionProperty, ...] = ()
    observation_type: ObservationType = ObservationType.DEFAULT
    name: str = ""
    compressed: bool = False

    @property
    def stored_dtype(self) -> type[np.generic]:
        """Inside the trainer, a compressed image stays in 0 to 255 until it reaches the network."""
        return np.uint8 if self.compressed else np.float32

    def __post_init__(self) -> None:
        shape = tuple(map(int, self.shape))
        properties = tuple(map(DimensionProperty, self.dimension_property or [0] * len(shape)))
        if len(properties) != len(shape) or any(size < 0 for size in shape):
            raise ValueError(f"Sensor {self.name!r}: shape {shape} needs sizes of 0 or more and one property for each.")
        object.__setattr__(self, "shape", shape)
        object.__setattr__(self, "dimension_property", properties)
        object.__setattr__(self, "observation_type", ObservationType(self.observation_type))


class ActionTuple:
    """Actions of both kinds: `continuous` [..., size] float32 and `discrete` [..., branches] int32.

    The kind that is not given has width zero, so that all actions share one tree structure.
    """

    __slots__ = ("continuous", "discrete")
    continuous: Any
    discrete: Any

    def __init__(self, continuous: Array | None = None, discrete: Array | None = None) -> None:
        self.continuous = _cast(_NO_ACTIONS if continuous is None else continuous, np.float32)
        if discrete is None:
            self.discrete = _beside(_cast(_NO_ACTIONS, np.int32), self.continuous)
        else:
            self.add_discrete(discrete)

    def add_continuous(self, continuous: Array) -> None:
        """Sets the continuous part."""
        self.continuous = _cast(continuous, np.float32)
        self.discrete = _beside(self.discrete, self.continuous)

    def add_discrete(self, discrete: Array) -> None:
        """Sets the discrete part."""
        self.discrete = _cast(discrete, np.int32)
        self.continuous = _beside(self.continuous, self.discrete)

    def __repr__(self) -> str:
        return f"ActionTuple(continuous={self.continuous!r}, discrete={self.discrete!r})"

    def tree_flatten(self) -> tuple[tuple[Any, Any], None]:
        return (self.continuous, self.discrete), None

    def tree_flatten_with_keys(self) -> tuple[list[tuple[Any, Any]], None]:
        from jax.tree_util import GetAttrKey

        return [(GetAttrKey(name), getattr(self, name)) for name in self.__slots__], None

    @classmethod
    def tree_unflatten(cls, _: None, leaves: Sequence[Any]) -> Self:
        action = object.__new__(cls)  # JAX also builds trees of things that are not arrays.
        action.continuous, action.discrete = leaves
        return action


def _cast(values: Array, dtype: type) -> Array:
    if isinstance(values, np.ndarray) or not isinstance(values, getattr(sys.modules.get("jax"), "Array", ())):
        return np.asarray(values, dtype)
    return values.astype(dtype)


def _beside(part: Array, other: Array) -> Array:
    """`part`, given the leading axes of `other` if it has no width."""
    return np.zeros((*other.shape[:-1], 0), part.dtype) if part.shape[-1:] == (0,) else part


@dataclass(frozen=True)
class ActionSpec:
    """A number of continuous actions in [-1, 1], and the number of choices in each discrete branch."""

    continuous_size: int
    discrete_branches: tuple[int, ...]

    def __post_init__(self) -> None:
        object.__setattr__(self, "continuous_size", int(self.continuous_size))
        object.__setattr__(self, "discrete_branches", tuple(map(int, self.discrete_branches)))
        if self.continuous_size < 0 or any(size < 1 for size in self.discrete_branches):
            raise ValueError(f"{self}: the continuous size cannot be negative, and each branch needs a choice.")

    def __str__(self) -> str:
        return f"Continuous: {self.continuous_size}, Discrete: {self.discrete_branches}"

    @classmethod
    def create_continuous(cls, continuous_size: int) -> Self:
        return cls(continuous_size, ())

    @classmethod
    def create_discrete(cls, discrete_branches: Sequence[int]) -> Self:
        return cls(0, tuple(discrete_branches))

    @classmethod
    def create_hybrid(cls, continuous_size: int, discrete_branches: Sequence[int]) -> Self:
        return cls(continuous_size, tuple(discrete_branches))

    @property
    def discrete_size(self) -> int:
        """The number of branches."""
        return len(self.discrete_branches)

    @property
    def branch_slices(self) -> tuple[slice, ...]:
        """Where each branch lies in an action mask, which holds all branches end to end."""
        edges = itertools.accumulate(self.discrete_branches, initial=0)
        return tuple(itertools.starmap(slice, itertools.pairwise(edges)))

    def is_continuous(self) -> bool:
        """Whether there are continuous actions and no others."""
        return self.continuous_size > 0 and not self.discrete_branches

    def is_discrete(self) -> bool:
        """Whether there are discrete actions and no others."""
        return self.continuous_size == 0 and bool(self.discrete_branches)

    def empty_action(self, n_agents: int) -> ActionTuple:
        """All zeros."""
        return ActionTuple(np.zeros((n_agents, self.continuous_size)), np.zeros((n_agents, self.discrete_size)))

    def random_action(self, n_agents: int, key: Array | None = None) -> ActionTuple:
        """Uniform actions, drawn from `key` or else from NumPy's global generator, which `jit` would freeze."""
        continuous, discrete = (n_agents, self.continuous_size), (n_agents, self.discrete_size)
        choices = np.array(self.discrete_branches, np.int32)
        if key is None:
            return ActionTuple(np.random.uniform(-1, 1, continuous), np.random.randint(0, choices, discrete))
        import jax

        first, second = jax.random.split(key)
        return ActionTuple(
            jax.random.uniform(first, continuous, minval=-1, maxval=1), jax.random.randint(second, discrete, 0, choices)
        )

    def validate_action(self, action: ActionTuple, n_agents: int, name: str = "") -> ActionTuple:
        """Returns `action` if it has the shapes of `n_agents` actions. `name` is the behavior's, for the message."""
        if not isinstance(action, ActionTuple):
            raise UnityActionException(f"Behavior {name!r} needs an ActionTuple, but got a {type(action).__name__}.")
        kinds = [("continuous", self.continuous_size), ("discrete", self.discrete_size)]
        for kind, width in kinds if self.continuous_size else reversed(kinds):
            shape = getattr(action, kind).shape
            if shape != (n_agents, width):
                raise UnityActionException(
                    f"Behavior {name!r} needs {kind} actions of shape {(n_agents, width)} (agents, actions), "
                    f"but got {shape}."
                )
        return action


@dataclass(frozen=True)
class BehaviorSpec:
    """A behavior's sensors, in the order in which Unity sends them, and its actions."""

    observation_specs: Sequence[ObservationSpec]
    action_spec: ActionSpec

    def __post_init__(self) -> None:
        object.__setattr__(self, "observation_specs", tuple(self.observation_specs))


def sensor_names(spec: BehaviorSpec) -> list[str]:
    """Returns a different name for each sensor: its own if that will do, and otherwise one with its position."""
    names = [sensor.name for sensor in spec.observation_specs]
    return [name if name and names.count(name) == 1 else f"{name}#{index}" for index, name in enumerate(names)]


def _register_pytrees(jax: Any) -> None:
    for spec in (ObservationSpec, ActionSpec, BehaviorSpec):
        jax.tree_util.register_static(spec)
    jax.tree_util.register_pytree_with_keys_class(ActionTuple)


wrapt.register_post_import_hook(_register_pytrees, "jax")  # It runs at once if JAX is already there.
