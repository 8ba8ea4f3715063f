"""Whether the buffers will fit in memory once they are full."""

from collections.abc import Mapping

import psutil

from jaxagents.errors import ConfigError
from jaxagents.log import logger
from jaxagents.run.learner import Learner
from jaxagents.run.store import Store


def buffer_rows(learner: Learner, agents: int) -> int:
    """The buffer, and a trajectory of every agent: these are open, or close together and overshoot it.

    An episode's last observation takes a row of its own, and a quarter more covers episodes of four steps.
    """
    pace = learner.pace
    return min(pace.buffer_size, learner.settings.max_steps) * 5 // 4 + agents * (pace.time_horizon + 1)


def require_room(agents: Mapping[Learner, int], on_device: bool) -> None:
    """Raises if the learners' buffers, with so many agents each, would exceed the machine's memory."""
    needs = {}
    for learner, count in agents.items():
        row_bytes = Store.serving(learner.algorithm).rows.row_bytes
        copies = 2 if learner.pace.save_replay_buffer else 1  # Saving gathers the rows first.
        needs[learner] = copies * row_bytes * buffer_rows(learner, count)
        if on_device:  # A whole buffer at once, with each next observation again.
            needs[learner] = 2 * row_bytes * (learner.pace.buffer_size + count * learner.pace.sequence_length)
    total, (memory, free, *_) = sum(needs.values()), psutil.virtual_memory()
    if free < total <= memory:
        logger.warning(
            f"Full buffers will take {total / 2**30:,.1f} GiB, and only {free / 2**30:,.1f} GiB is free now."
        )
    if total > memory:
        learner = max(needs, key=needs.__getitem__)
        pace, count = learner.pace, agents[learner]
        setting = "buffer_size" if pace.buffer_size > count * pace.time_horizon else "time_horizon, or use fewer agents"
        parts = (
            f"up to {buffer_rows(learner, count):,} steps: buffer_size, and time_horizon for each of {count:,} agents"
        )
        if on_device:
            parts, setting = (
                f"buffer_size steps, and at least one of each of {count:,} agents",
                "buffer_size or the areas",
            )
        raise ConfigError(
            f"Full buffers would take {total / 2**30:,.1f} GiB, and this machine has {memory / 2**30:,.1f} GiB. "
            f"Behavior {learner.name!r} holds {parts}. Lower its {setting}."
        )
