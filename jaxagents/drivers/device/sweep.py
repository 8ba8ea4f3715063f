"""Many runs of one task at once: the device driver's program under `vmap`."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxagents.algos.learning import LearnerState
from jaxagents.drivers.device.program import DeviceProgram, Iteration, RolloutState, RoundInputs
from jaxagents.env.task import Samplers
from jaxagents.specs import Array


def stack_runs(trees: Sequence[Any]) -> Any:
    """Joins a pytree of each run into one whose arrays have a first axis of R."""
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def of_run(tree: Any, run: int) -> Any:
    """Undoes `stack_runs` for one run."""
    return jax.tree.map(lambda x: x[run], tree)


@dataclass(frozen=True)
class SweepProgram:
    """Has the methods of a `DeviceProgram` that the loop calls. All arrays but the demonstrations begin with R."""

    program: DeviceProgram
    swept_fields: tuple[tuple[str, str, tuple[float, ...]], ...]  # A behavior, its algorithm's field, and R values.

    def start(self, init_keys: Any, play_keys: Any, samplers: Any) -> tuple[dict[str, LearnerState], RolloutState]:
        def one(program: DeviceProgram, init_keys: Any, play_key: jax.Array, samplers: Samplers) -> Any:
            states = {each.name: each.algorithm.init(init_keys[each.name]) for each in program.behaviors}
            return states, program.start(play_key, samplers)

        return self._map(one, init_keys, play_keys, samplers)

    def iterate(self, inputs: RoundInputs, rollout: RolloutState, demonstrations: Any) -> Iteration:
        def one(program: DeviceProgram, inputs: RoundInputs, rollout: RolloutState) -> Iteration:
            iteration = program.iterate(inputs, rollout, demonstrations)
            return iteration._replace(
                traces={name: each._replace(glimpse=None) for name, each in iteration.traces.items()}
            )

        return self._map(one, inputs, rollout)

    def restart(self, wanted: Array, rollout: RolloutState) -> RolloutState:
        return self._map(lambda program, *inputs: program.restart(*inputs), wanted, rollout)

    def _map(self, function: Callable[..., Any], *inputs: Any) -> Any:
        """Calls `function` for each run, with a program whose algorithms have that run's fields."""

        def one(fields: dict[str, dict[str, jax.Array]], *inputs: Any) -> Any:
            behaviors = tuple(
                dataclasses.replace(each, algorithm=dataclasses.replace(each.algorithm, **fields[each.name]))
                for each in self.program.behaviors
            )
            return function(dataclasses.replace(self.program, behaviors=behaviors), *inputs)

        fields: dict[str, dict[str, jax.Array]] = {each.name: {} for each in self.program.behaviors}
        for behavior, field, values in self.swept_fields:
            fields[behavior][field] = jnp.float32(values)
        return jax.vmap(one)(fields, *inputs)
