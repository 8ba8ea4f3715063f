"""Writing `.demo` files, as `demo_reader` describes them."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxagents.env.recording import Recording
from jaxagents.env.unity import agents, protocol
from jaxagents.env.unity.demo_reader import NEWEST_VERSION, SUMMARY_BYTES

_NAME_LENGTH = 12  # Leaves room in the summary for any counts.


def demo_bytes(recording: Recording) -> bytes:
    episodes = int(recording.ended.sum()) + 1  # Unity counts one that is unfinished.
    summary = protocol.message_class("DemoSummary")(
        version=NEWEST_VERSION,
        name=re.sub(r"\?team=.*|[^A-Za-z0-9 -]", "", recording.behavior)[:_NAME_LENGTH],
        records=len(recording.ended),
        episodes=episodes,
        mean_reward=recording.reward.sum(dtype=np.float64) / episodes,
    )
    behavior = agents.behavior_message(recording.behavior, recording.spec)
    behavior.writer_package_version = agents.PACKAGE_VERSION
    parts = [
        _delimited(summary).ljust(SUMMARY_BYTES, b"\0"),
        _delimited(behavior),
        *map(_delimited, _records(recording)),
    ]
    return b"".join(parts)


def _records(recording: Recording) -> Iterator[Any]:
    encode, action = agents.ObservationEncoder(recording.spec), recording.action
    for row in range(len(recording.ended)):
        record = protocol.message_class("Record")(
            agent={
                "reward": recording.reward[row],
                "group_reward": recording.group_reward[row],
                "done": bool(recording.ended[row]),
                "interrupted": bool(recording.interrupted[row]),
                "action_mask": recording.action_mask[row].tobytes(),
            },
            action={
                "continuous": action.continuous[row].astype("<f4").tobytes(),
                "discrete": action.discrete[row].tolist(),
            },
        )
        encode(record.agent, [values[row] for values in recording.obs])
        yield record


def _delimited(message: Any) -> bytes:
    data, prefix = message.SerializeToString(), bytearray()
    size = len(data)
    while size >= 0x80:
        prefix.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([*prefix, size]) + data
