"""Walking to one of two targets seen through a camera, after Unity's GridWorld scene."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxagents.env.task import Outcome, Task, Values, View, vector_sensor
from jaxagents.specs import (
    IMAGE_AXES,
    ActionSpec,
    ActionTuple,
    BehaviorSpec,
    ObservationSpec,
    ObservationType,
)

NAME = "GridWorld?team=0"
SIDE, CELL_PIXELS, MAX_DECISIONS = 4, 5, 30
MOVES = np.array([(0, 0), (-1, 0), (1, 0), (0, -1), (0, 1)], np.int32)


class GridState(NamedTuple):
    cells: jax.Array  # [3, 2]: the row and column of the red target, the green target, and the agent, which is blue.
    goal: jax.Array  # Which target pays.
    decisions: jax.Array


@dataclass(frozen=True)
class GridWorld(Task):
    """The goal sensor names the target that pays 1; the other costs 1, and a decision 0.01. Walls are masked."""

    arenas: ClassVar = 16
    behaviors: ClassVar = {
        NAME: BehaviorSpec(
            [
                ObservationSpec((3, *[SIDE * CELL_PIXELS] * 2), IMAGE_AXES, name="Camera", compressed=True),
                vector_sensor(2, "Goal", ObservationType.GOAL_SIGNAL),
            ],
            ActionSpec.create_discrete([len(MOVES)]),
        )
    }

    def reset(self, key: jax.Array, parameters: Values) -> GridState:
        draws = jax.random.uniform(key, (1 + SIDE * SIDE,))
        cells = jnp.stack(jnp.divmod(jnp.argsort(draws[1:])[:3], SIDE), axis=1)
        return GridState(cells, jnp.int32(draws[0] < 0.5), jnp.int32(0))

    def observe(self, state: GridState) -> dict[str, View]:
        rows, columns = (state.cells.T[..., None] == jnp.arange(SIDE * CELL_PIXELS) // CELL_PIXELS).astype(jnp.uint8)
        image = 255 * rows[:, :, None] * columns[:, None, :]
        targets = state.cells[2] + MOVES
        outside = ((targets < 0) | (targets >= SIDE)).any(axis=1)
        return {NAME: View((image[None], jax.nn.one_hot(state.goal, 2)[None]), outside[None])}

    def step(self, state: GridState, actions: Mapping[str, ActionTuple]) -> tuple[GridState, dict[str, Outcome]]:
        agent = jnp.clip(state.cells[2] + jnp.asarray(MOVES)[actions[NAME].discrete[0, 0]], 0, SIDE - 1)
        reached = (state.cells[:2] == agent).all(axis=1)
        reward = 2.0 * reached[state.goal] - reached.sum() - 0.01
        state = state._replace(cells=state.cells.at[2].set(agent), decisions=state.decisions + 1)
        return state, {NAME: Outcome.alone(reward, reached.any(), state.decisions >= MAX_DECISIONS)}
