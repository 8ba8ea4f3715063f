"""What a pure JAX task is, and how many copies of one run side by side without end."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, Self

import jax
import jax.numpy as jnp

from jaxagents.specs import ActionTuple, Array, BehaviorSpec, DimensionProperty, ObservationSpec, ObservationType


class View(NamedTuple):
    """What the N agent slots of one behavior see."""

    obs: tuple[jax.Array, ...]  # [N, *shape] for each sensor, in its `stored_dtype`.
    action_mask: jax.Array  # [N, all choices]; True forbids.


class Outcome(NamedTuple):
    """What one decision brought the N agent slots of one behavior. All are [N]."""

    reward: Array
    terminated: Array
    truncated: Array

    @classmethod
    def alone(cls, reward: Any, terminated: Any, out_of_time: Any) -> Self:
        """For an arena with one agent."""
        return cls(*(jnp.reshape(x, 1) for x in (reward, terminated, out_of_time & jnp.logical_not(terminated))))


def vector_sensor(size: int, name: str = "", kind: ObservationType = ObservationType.DEFAULT) -> ObservationSpec:
    return ObservationSpec((size,), (DimensionProperty.NONE,), kind, name or f"VectorSensor_size{size}")


class Task(Protocol):
    """One arena with a fixed number of agent slots for each behavior and team. Hashable, and free of state.

    An agent whose episode ends is absent until every agent's has; then the arena starts again.
    """

    @property
    def behaviors(self) -> Mapping[str, BehaviorSpec]:
        """By name, with the team suffix."""

    @property
    def arenas(self) -> int:
        """How many copies make up one training area."""

    def reset(self, key: jax.Array) -> Any:
        """A first state. A task that draws numbers later keeps a key in its state."""

    def observe(self, state: Any) -> dict[str, View]: ...

    def step(self, state: Any, actions: Mapping[str, ActionTuple]) -> tuple[Any, dict[str, Outcome]]: ...


class SceneState(NamedTuple):
    arenas: Any  # The task's state, with a leading axis of copies.
    present: dict[str, jax.Array]  # [B] for each behavior.
    key: jax.Array


@dataclass(frozen=True)
class Scene:
    """Copies of a task that restart on their own. The slots of all copies form one axis of B agents."""

    task: Task
    num_areas: int = 1

    @property
    def copies(self) -> int:
        return self.task.arenas * self.num_areas

    def agents(self, behavior: str) -> int:
        return len(jax.eval_shape(self.reset, jax.ShapeDtypeStruct((2,), jnp.uint32)).present[behavior])

    def reset(self, key: jax.Array) -> SceneState:
        keys = jax.random.split(key, self.copies + 1)
        state = SceneState(jax.vmap(self.task.reset)(keys[1:]), {}, keys[0])
        views = self.observe(state)
        return state._replace(present={name: jnp.ones(len(view.obs[0]), bool) for name, view in views.items()})

    def observe(self, state: SceneState) -> dict[str, View]:
        return _merge(jax.vmap(self.task.observe)(state.arenas))

    def step(
        self, state: SceneState, actions: Mapping[str, ActionTuple]
    ) -> tuple[SceneState, dict[str, Outcome], dict[str, View]]:
        """The next state; the outcomes, empty for absent agents; and the views from before any arena restarted."""
        arenas, outcomes = jax.vmap(self.task.step)(state.arenas, self._split(actions))
        outcomes = {
            name: Outcome(*(jnp.where(state.present[name], part, jnp.zeros_like(part)) for part in outcome))
            for name, outcome in _merge(outcomes).items()
        }
        present = self._split(
            {name: state.present[name] & ~o.terminated & ~o.truncated for name, o in outcomes.items()}
        )
        empty = ~jnp.concatenate(list(present.values()), axis=1).any(axis=1)
        fresh = self.reset(state.key)
        restart = jax.vmap(lambda over, new, old: jax.tree.map(lambda a, b: jnp.where(over, a, b), new, old))
        next_arenas, present = restart(empty, (fresh.arenas, self._split(fresh.present)), (arenas, present))
        last_views = self.observe(state._replace(arenas=arenas))
        return SceneState(next_arenas, _merge(present), fresh.key), outcomes, last_views

    def _split(self, tree: Any) -> Any:
        return jax.tree.map(lambda x: x.reshape(self.copies, len(x) // self.copies, *x.shape[1:]), tree)


def _merge(tree: Any) -> Any:
    return jax.tree.map(lambda x: x.reshape(x.shape[0] * x.shape[1], *x.shape[2:]), tree)
