"""Whether the networks will fit in memory, and the buffers once they are full."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import psutil

from jaxagents.algos.algorithm import Algorithm
from jaxagents.errors import ConfigError
from jaxagents.log import logger
from jaxagents.run.assemble import Pace
from jaxagents.run.checkpoint import named_leaves
from jaxagents.run.store import Store

MOST_STATE_BYTES = 2 << 30  # About 180 million weights with Adam's moments. No ONNX file can be larger.


class Demand(NamedTuple):
    """What decides the size of one behavior's buffer."""

    name: str
    algorithm: Algorithm
    pace: Pace
    max_steps: int
    agents: int
    threaded: bool = False

    @property
    def host_rows(self) -> int:
        """The buffer, and a trajectory of every agent: these are open, or close together and overshoot it.

        An episode's last observation takes a row of its own, and a quarter more covers episodes of four steps.
        With `threaded`, the next buffer fills while one is learnt from.
        """
        rows = min(self.pace.buffer_size, self.max_steps) * 5 // 4 + self.agents * (self.pace.time_horizon + 1)
        return 2 * rows if self.threaded and self.algorithm.on_policy else rows

    def bytes(self, on_device: bool) -> int:
        pace, row_bytes = self.pace, Store.serving(self.algorithm).rows.row_bytes
        if on_device:  # A whole buffer at once, with each next observation again.
            rows = pace.buffer_size if self.algorithm.on_policy else min(pace.buffer_size, self.max_steps)
            return 2 * row_bytes * (rows + self.agents * pace.sequence_length)
        return (2 if pace.save_replay_buffer else 1) * row_bytes * self.host_rows  # Saving gathers the rows first.


def require_room(demands: Sequence[Demand], on_device: bool) -> None:
    """Raises if the buffers would exceed the memory that holds them: the machine's, or else an accelerator's."""
    total, (memory, free, *_), holder = sum(d.bytes(on_device) for d in demands), psutil.virtual_memory(), "machine"
    if on_device and (limit := (jnp.zeros(()).devices().pop().memory_stats() or {}).get("bytes_limit")):
        memory, free, holder = limit, limit, "device"
    if free < total <= memory:
        logger.warning(
            f"Full buffers will take {total / 2**30:,.1f} GiB, and only {free / 2**30:,.1f} GiB is free now."
        )
    if total > memory:
        name, _, pace, _, count, _ = largest = max(demands, key=lambda demand: demand.bytes(on_device))
        setting = "buffer_size" if pace.buffer_size > count * pace.time_horizon else "time_horizon, or use fewer agents"
        parts = f"up to {largest.host_rows:,} steps: buffer_size, and time_horizon for each of {count:,} agents"
        if on_device:
            parts = f"buffer_size steps, and at least one of each of {count:,} agents"
            setting = "buffer_size or the areas"
        raise ConfigError(
            f"Full buffers would take {total / 2**30:,.1f} GiB, and this {holder} has {memory / 2**30:,.1f} GiB. "
            f"Behavior {name!r} holds {parts}. Lower its {setting}."
        )


def require_room_for_networks(name: str, shapes: Any) -> None:
    sizes = {path: 4 * leaf.size for path, leaf in named_leaves(shapes).items()}
    if (total := sum(sizes.values())) > MOST_STATE_BYTES:
        raise ConfigError(
            f"The networks of behavior {name!r} and their optimizer would take {total / 2**30:,.1f} GiB, and the limit "
            f"is {MOST_STATE_BYTES >> 30}. The largest part is {max(sizes, key=sizes.__getitem__)}. "
            "Lower hidden_units, or use smaller sensors."
        )
