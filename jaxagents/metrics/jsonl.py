"""`metrics.jsonl`: one line of JSON for each summary of a behavior."""

import json
import math
from collections.abc import Mapping
from pathlib import Path

from jaxagents.errors import JaxAgentsError
from jaxagents.log import logger
from jaxagents.metrics.sinks import FullSummary
from jaxagents.runtime.append_only import AppendOnlyFile
from jaxagents.runtime.atomic import write_atomically

FORMAT_VERSION = 1
FILE_NAME = "metrics.jsonl"


class JsonLinesSink:
    """Goes on with the folder's file, from which it first removes the summaries after `first_step`."""

    def __init__(self, folder: Path, first_step: int) -> None:
        path = folder / FILE_NAME
        if path.exists():
            content = path.read_bytes()
            lines = content.splitlines()
            if lines and not content.endswith(b"\n") and not _parse(path, lines[-1]):
                lines.pop()  # A crash cut it short.
        else:
            content = b""
            lines = [_line(step, values) for step, values in sorted(read_summaries(folder).items())]
        kept = b"".join(line + b"\n" for line in lines if not _is_after(path, line, first_step))
        if kept != content:
            write_atomically(path, kept)
        self.file = AppendOnlyFile(path)

    def write(self, summary: FullSummary) -> None:
        self.file.append(_line(summary.step, summary.scalars) + b"\n")


def read_summaries(folder: Path) -> dict[int, dict[str, float]]:
    """Returns the numbers of each step. A folder that has no `metrics.jsonl` is read from its event files."""
    path = folder / FILE_NAME
    if not path.exists():
        from jaxagents.metrics.tensorboard import read_events  # It is slow to import.

        return read_events(folder)
    summaries = {}
    damaged = []
    for number, line in enumerate(path.read_bytes().splitlines(), start=1):
        if summary := _parse(path, line):
            summaries[summary[0]] = summary[1]
        elif line.strip():
            damaged.append(number)
    if len(damaged) > 1 and not summaries:
        raise JaxAgentsError(f"{path} is damaged: none of its lines is a summary. Delete it to use the event files.")
    if damaged:
        others = f" So are {len(damaged) - 1:,} more." if len(damaged) > 1 else ""
        logger.warning(f"Line {damaged[0]} of {path} is not a whole summary, so it is skipped.{others}")
    return summaries


def _line(step: int, values: Mapping[str, float]) -> bytes:
    finite = {tag: value if math.isfinite(value) else None for tag, value in values.items()}  # JSON has no NaN.
    return json.dumps({"format_version": FORMAT_VERSION, "step": step, "values": finite}).encode()


def _is_after(path: Path, line: bytes, step: int) -> bool:
    summary = _parse(path, line)
    return summary is not None and summary[0] > step


def _parse(path: Path, line: bytes) -> tuple[int, dict[str, float]] | None:
    """Returns the step and the values, or None for a line that was cut short or edited."""
    try:
        record = json.loads(line)
        if record["format_version"] > FORMAT_VERSION:
            raise JaxAgentsError(f"{path} was written by a newer jaxagents. Upgrade to read it.")
        values = {tag: math.nan if value is None else float(value) for tag, value in record["values"].items()}
        step = int(record["step"])
        return (step, values) if 0 <= step < 2**63 else None
    except (AttributeError, KeyError, OverflowError, RecursionError, TypeError, ValueError):
        return None
