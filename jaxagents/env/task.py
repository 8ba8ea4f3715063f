"""What a pure JAX task is, and how many copies of one run side by side without end."""

import abc
import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self, TypeAlias

import jax
import jax.numpy as jnp

from jaxagents.env.parameters import Parameters
from jaxagents.env.samplers import Sampler
from jaxagents.errors import ConfigError, UnityObservationException
from jaxagents.specs import ActionTuple, Array, BehaviorSpec, DimensionProperty, ObservationSpec, ObservationType

Values: TypeAlias = Mapping[str, Any]  # One number for each of a task's parameters.
Samplers: TypeAlias = Mapping[str, Sampler]


class View(NamedTuple):
    """What the N agent slots of one behavior see."""

    obs: tuple[jax.Array, ...]  # [N, *shape] for each sensor, in its `stored_dtype`.
    action_mask: jax.Array  # [N, all choices]; True forbids.


class Outcome(NamedTuple):
    """What one decision brought the N agent slots of one behavior. All are [N]."""

    reward: Array
    terminated: Array
    truncated: Array
    group_reward: Any = None  # It is added to the reward of each agent that gets it.

    @classmethod
    def alone(cls, reward: Any, terminated: Any, out_of_time: Any) -> Self:
        """Makes the outcome of an arena with one agent."""
        return cls(*(jnp.reshape(x, 1) for x in (reward, terminated, out_of_time & jnp.logical_not(terminated))))


def vector_sensor(size: int, name: str = "", kind: ObservationType = ObservationType.DEFAULT) -> ObservationSpec:
    return ObservationSpec((size,), (DimensionProperty.NONE,), kind, name or f"VectorSensor_size{size}")


class Task(abc.ABC):
    """One arena with a fixed number of agent slots for each behavior and team. Hashable, and free of state.

    An agent whose episode ends is absent until every agent's has; then the arena starts again.
    """

    behaviors: ClassVar[Mapping[str, BehaviorSpec]]  # By name, with the team suffix.
    arenas: ClassVar[int] = 16  # How many copies make up one training area.
    parameters: ClassVar[Mapping[str, float]] = {}  # With their defaults. They are drawn as an arena starts.
    grouped: ClassVar[bool] = False  # Whether each team in an arena is a group.
    # Whether `step` begins the next episode once all agents have ended. `observe_last` must then be defined.
    resets_itself: ClassVar[bool] = False
    slow_reset: ClassVar[bool] = False  # If so, `reset` is computed only in the steps in which some arena needs it.

    @abc.abstractmethod
    def reset(self, key: jax.Array, parameters: Values) -> Any:
        """Returns a first state. It holds the parameters that are needed later, and a key if more numbers are drawn."""

    @abc.abstractmethod
    def observe(self, state: Any) -> dict[str, View]: ...

    @abc.abstractmethod
    def step(self, state: Any, actions: Mapping[str, ActionTuple]) -> tuple[Any, dict[str, Outcome]]: ...

    def observe_last(self, state: Any) -> dict[str, View]:
        """Returns what the latest step led to, before any new episode began."""
        return self.observe(state)


class SceneState(NamedTuple):
    arenas: Any  # The task's state, with a leading axis of copies.
    present: dict[str, jax.Array]  # [B] for each behavior.
    key: jax.Array
    samplers: Samplers  # For the parameters that are not at their defaults.


@dataclass(frozen=True)
class Scene:
    """Copies of a task that restart on their own. The slots of all copies form one axis of B agents."""

    task: Task
    num_areas: int = 1

    @property
    def copies(self) -> int:
        return self.task.arenas * self.num_areas

    def agents(self, behavior: str) -> int:
        return len(self._present[behavior])

    def group_size(self, behavior: str) -> int:
        return self.agents(behavior) // self.copies if self.task.grouped else 1

    @functools.cached_property
    def _present(self) -> dict[str, Any]:
        return jax.eval_shape(self.reset, jax.ShapeDtypeStruct((2,), jnp.uint32)).present

    def require_consistent(self) -> None:
        """Raises unless the task gives what its specs say."""
        try:
            hash(self.task)
        except TypeError:
            fix = "Make it a @dataclass(frozen=True) whose fields are numbers, text or tuples."
            raise ConfigError(f"{type(self.task).__name__} cannot be hashed, so it cannot be compiled. {fix}") from None
        if self.task.resets_itself and (self.task.parameters or type(self.task).observe_last is Task.observe_last):
            raise ConfigError(
                f"{type(self.task).__name__} resets itself, so it needs observe_last, and can have no parameters, "
                "which only reset is given."
            )
        state = jax.eval_shape(self.task.reset, jax.ShapeDtypeStruct((2,), jnp.uint32), dict(self.task.parameters))
        views = jax.eval_shape(self.task.observe, state)
        for name, spec in self.task.behaviors.items():
            given = [(*x.shape, x.dtype.name) for x in jax.tree.leaves(views.get(name))]
            slots = given[0][0] if given else 1
            needed = [(slots, *sensor.shape, sensor.stored_dtype.__name__) for sensor in spec.observation_specs]
            if given != [*needed, (slots, sum(spec.action_spec.discrete_branches), "bool")]:
                raise UnityObservationException(
                    f"{type(self.task).__name__}.observe gives {name!r} the arrays {given}. Its spec needs a View of "
                    f"{needed} and a boolean mask, each with a first axis for the agents of one arena."
                )

    def samplers(self, parameters: Parameters) -> Samplers:
        """As in Unity, a parameter that the task does not read has no effect."""
        return {name: Sampler.of(each) for name, each in parameters.items() if name in self.task.parameters}

    def reset(self, key: jax.Array, samplers: Samplers | None = None) -> SceneState:
        keys = jax.random.split(key, self.copies + 1)
        given = samplers or {}

        def start(key: jax.Array) -> Any:
            key, draw_key = jax.random.split(key) if given else (key, key)
            return self.task.reset(key, {**self.task.parameters, **{n: s.draw(draw_key) for n, s in given.items()}})

        state = SceneState(jax.vmap(start)(keys[1:]), {}, keys[0], given)
        views = self.observe(state)
        return state._replace(present={name: jnp.ones(len(view.obs[0]), bool) for name, view in views.items()})

    def observe(self, state: SceneState) -> dict[str, View]:
        return _merge(jax.vmap(self.task.observe)(state.arenas))

    def step(
        self, state: SceneState, actions: Mapping[str, ActionTuple]
    ) -> tuple[SceneState, dict[str, Outcome], dict[str, View]]:
        """Returns the next state, the outcomes, which are empty for absent agents, and the views before restarts."""
        arenas, outcomes = jax.vmap(self.task.step)(state.arenas, self._split(actions))
        outcomes = {
            name: jax.tree.map(functools.partial(_where_present, state.present[name]), _with_one_ending(outcome))
            for name, outcome in _merge(outcomes).items()
        }
        present = self._split(
            {name: state.present[name] & ~o.terminated & ~o.truncated for name, o in outcomes.items()}
        )
        empty = ~jnp.concatenate(list(present.values()), axis=1).any(axis=1)
        last_views = _merge(jax.vmap(self.task.observe_last)(arenas))
        present = _merge(jax.tree.map(lambda x: x | empty[:, None], present))

        def restarted() -> Any:
            fresh = self.reset(state.key, state.samplers).arenas
            return jax.vmap(lambda over, *pair: jax.tree.map(functools.partial(jnp.where, over), *pair))(
                empty, fresh, arenas
            )

        if self.task.resets_itself:
            next_arenas = arenas
        elif self.task.slow_reset:
            next_arenas = jax.lax.cond(empty.any(), restarted, lambda: arenas)
        else:
            next_arenas = restarted()
        key = jax.random.split(state.key, self.copies + 1)[0]  # The one that `reset` leaves unused.
        return SceneState(next_arenas, present, key, state.samplers), outcomes, last_views

    def _split(self, tree: Any) -> Any:
        return jax.tree.map(lambda x: x.reshape(self.copies, len(x) // self.copies, *x.shape[1:]), tree)


def _with_one_ending(outcome: Outcome) -> Outcome:
    """An episode that ends just as its time runs out has ended, and was not interrupted."""
    return outcome._replace(truncated=outcome.truncated & ~outcome.terminated)


def _where_present(present: jax.Array, values: jax.Array) -> jax.Array:
    return jnp.where(present, values, jnp.zeros_like(values))


def _merge(tree: Any) -> Any:
    return jax.tree.map(lambda x: x.reshape(x.shape[0] * x.shape[1], *x.shape[2:]), tree)
