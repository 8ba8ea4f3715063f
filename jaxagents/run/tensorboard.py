"""TensorBoard's event files. Messages are built by hand because `add_scalar` rewrites tags that hold spaces."""

import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.record_writer import RecordWriter
from tensorboardX.summary import make_histogram, text

from jaxagents.env.unity.channels import StatsAggregationMethod
from jaxagents.run.statistics import Statistic

_BINS = 30


class EventFile:
    """Writes in the caller's thread, and flushes each event."""

    def __init__(self, folder: Path, first_step: int) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        seconds, nanoseconds = divmod(time.time_ns(), 10**9)  # TensorBoard reads the files in the order of their names.
        self._file = RecordWriter(
            str(folder.absolute() / f"events.out.tfevents.{seconds}.{nanoseconds:09}.{os.getpid()}")
        )
        self._write(file_version="brain.Event:2")
        # Hides whatever an earlier process logged after our checkpoint. TensorBoard ignores a run's first such mark.
        self._write(step=first_step + 1, session_log=SessionLog(status=SessionLog.START))

    def write_summary(self, step: int, summary: Mapping[str, Statistic]) -> None:
        message = Summary()
        for tag, statistic in summary.items():
            message.value.add(tag=tag, simple_value=statistic.scalar)
            finite = statistic.values[np.abs(statistic.values) <= np.finfo(np.float32).max]
            if statistic.method is StatsAggregationMethod.HISTOGRAM and len(finite):
                margin = 1e-6 * max(1, np.abs(finite).max())  # Equal values need bins too, however large they are.
                edges = np.linspace(finite.min() - margin, finite.max() + margin, _BINS + 1)
                message.value.add(tag=f"{tag}_hist", histo=make_histogram(finite, edges))
        self._write(step=step, summary=message)

    def write_text(self, step: int, tag: str, content: str) -> None:
        self._write(step=step, summary=text(tag, "".join(f"    {line}\n" for line in content.splitlines())))

    def close(self) -> None:
        self._file.close()

    def _write(self, **fields: Any) -> None:
        self._file.write(Event(wall_time=time.time(), **fields).SerializeToString())
        self._file.flush()


def read_summaries(folder: Path) -> dict[int, dict[str, float]]:
    """The numbers of each step, as TensorBoard shows them: a resumed run hides what it has gone back on."""
    summaries: dict[int, dict[str, float]] = {}
    for path in sorted(folder.glob("events.out.tfevents.*")):
        data, end = path.read_bytes(), 0
        # A record is its length in 8 bytes, a checksum in 4, the event, and another checksum.
        while (end := (start := end + 12) + int.from_bytes(data[end : end + 8], "little") + 4) <= len(data):
            event = Event.FromString(data[start : end - 4])
            if event.session_log.status == SessionLog.START:
                summaries = {step: values for step, values in summaries.items() if step < event.step}
            for value in event.summary.value:
                if value.HasField("simple_value"):
                    summaries.setdefault(event.step, {})[value.tag] = value.simple_value
    return summaries
