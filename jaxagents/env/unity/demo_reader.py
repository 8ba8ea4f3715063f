"""Reading Unity's `.demo` files: a summary in 33 bytes, the behavior, then the records, each after its length."""

import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from jaxagents.env.recording import Recording
from jaxagents.env.source import require_finite
from jaxagents.env.unity import codec, protocol
from jaxagents.env.unity.images import FloatOrder, ImageLayout
from jaxagents.errors import DemonstrationError, UnityException
from jaxagents.log import logger
from jaxagents.specs import ActionSpec, ActionTuple, BehaviorSpec

SUMMARY_BYTES, NEWEST_VERSION = 33, 1
MOST_BYTES = 2 << 30  # Of a file, and of its decoded observations: 100,000 steps with an 84 by 84 camera.
_FOREIGN = "is not a Unity demonstration, or its beginning is damaged. Check the path."


class _Unreadable(Exception):
    """With the cause and the remedy, which follow the file's name."""


def demo_files(path: Path) -> list[Path]:
    """The file itself, or the recordings that lie directly in a folder."""
    if path.is_dir():
        if files := sorted(each for each in path.iterdir() if each.suffix.lower() == ".demo" and each.name[0] != "."):
            return files
        raise DemonstrationError(f"The folder {path} holds no .demo file. Its subfolders are not searched.")
    if not path.is_file():
        where = "" if path.is_absolute() else f" from the working directory, {Path.cwd()}"
        raise DemonstrationError(f"There is no demonstration at {path}. Check the path{where}.")
    return [path]


def read_demo(path: Path, float_order: FloatOrder = "auto") -> Recording:
    try:
        behavior, records = _messages(path)
        layout = ImageLayout(behavior.writer_package_version, float_order)
        recording = _recording(behavior, records, layout)
    except _Unreadable as cause:
        raise DemonstrationError(f"{path} {cause}") from None
    except UnityException as error:
        raise DemonstrationError(f"{path} cannot be used. {error}") from None
    for sensor, message in zip(recording.spec.observation_specs, records[0].agent.observations, strict=True):
        doubtful = len(sensor.shape) == 3 and sensor.shape[0] > 1 and not sensor.compressed
        if doubtful and layout == ImageLayout() and not layout.channels_last(message):
            logger.warning(
                f"{path} does not say which package recorded it, so sensor {sensor.name!r} is read as 3.0.0 to 4.0.0 "
                "write it. Confirm that with --float-image-order hwc, or give chw for a later package."
            )
    return recording


def _delimited(kind: str, data: bytes, start: int) -> tuple[Any, int]:
    """The message at `start`, and where it ends. Raises `EOFError` if that is beyond the data."""
    size = 0
    for place, byte in enumerate(data[start : start + 5]):
        size |= (byte & 0x7F) << 7 * place
        if byte < 0x80 and (end := start + place + 1 + size) <= len(data):
            return protocol.message_class(kind).FromString(data[end - size : end]), end
        if byte < 0x80:
            break
    raise EOFError


def read_summary(path: Path) -> Any:
    """Quickly, to refuse a foreign file early."""
    with path.open("rb") as file:
        head = file.read(SUMMARY_BYTES)
    if head.startswith(b"version https://git-lfs"):
        raise DemonstrationError(
            f"{path} is a Git LFS pointer, not the recording itself. Fetch that with 'git lfs pull'."
        )
    if path.stat().st_size > MOST_BYTES:
        raise DemonstrationError(f"{path} is larger than {MOST_BYTES >> 30} GiB. Record several shorter files instead.")
    with contextlib.suppress(DecodeError, EOFError):
        summary, _ = _delimited("DemoSummary", head, 0)
        if 0 <= summary.version <= NEWEST_VERSION and summary.records >= 0:
            return summary
    raise DemonstrationError(f"{path} {_FOREIGN}")


def _messages(path: Path) -> tuple[Any, list[Any]]:
    count, data = read_summary(path).records, path.read_bytes()
    try:
        behavior, start = _delimited("Behavior", data, SUMMARY_BYTES)
    except (DecodeError, EOFError):
        raise _Unreadable(_FOREIGN) from None
    return behavior, _records(path, data, start, count)


def _records(path: Path, data: bytes, start: int, count: int) -> list[Any]:
    """Unity writes the `count` on closing a file, with junk after the records. Without one, they end with the data."""
    records: list[Any] = []
    end = start
    while len(records) < count if count else start < len(data):
        try:
            record, start = _delimited("Record", data, start)
            if not record.agent.observations:
                raise DecodeError
        except (DecodeError, EOFError) as error:
            if not count:
                break
            if isinstance(error, EOFError):
                raise _Unreadable(f"is cut off after {len(records)} of its {count} records. Copy it again.") from None
            cause = "is damaged" if records else "has the format of ML-Agents from 2019 or earlier, or is damaged"
            raise _Unreadable(f"{cause}: step {len(records) + 1} cannot be read. Record it again.") from None
        records.append(record)
        end = start
    if not records:
        raise _Unreadable("holds no steps. Record it again, with an agent that requests decisions.")
    if not count:
        rest = f", and not the {len(data) - end} bytes after them" if end < len(data) else ""
        logger.warning(
            f"{path} was never closed, as when Unity crashes. Its {len(records)} whole steps are used{rest}."
        )
    return records


def _recording(behavior: Any, records: list[Any], layout: ImageLayout) -> Recording:
    agents = [record.agent for record in records]
    spec = codec.decode_spec(behavior, agents[0], layout)
    parts = [_action(record.action, spec.action_spec) for record in records]
    converted = not any(map(len, parts[-1]))  # From an older format, where a record has the action that it caused.
    action, action_spec = _actions([parts[-1], *parts[:-1]] if converted else parts, spec.action_spec)
    known = action_spec.discrete_branches == spec.action_spec.discrete_branches
    spec = BehaviorSpec(spec.observation_specs, action_spec)
    if len(records) * codec.decoded_bytes(spec) > MOST_BYTES:
        raise _Unreadable(f"would unpack to over {MOST_BYTES >> 30} GiB. Record several shorter files into a folder.")
    steps = codec.decode_decisions(behavior.name, spec, agents, layout)
    require_finite(behavior.name, spec, steps)
    action_mask = np.hstack(steps.action_mask or [np.zeros((len(records), 0), bool)])
    ended, interrupted = np.array([(agent.done, agent.done and agent.interrupted) for agent in agents]).T
    outcomes = steps.reward, steps.group_reward, ended, interrupted
    return Recording(behavior.name, spec, tuple(steps.obs), action_mask, action, *outcomes, known, converted)


def _actions(parts: Sequence[tuple[np.ndarray, np.ndarray]], declared: ActionSpec) -> tuple[ActionTuple, ActionSpec]:
    """And their spec. The `declared` one leaves out actuator components, so the actions can be wider."""
    sizes = [(len(continuous), len(discrete)) for continuous, discrete in parts]
    if len(set(sizes[1:])) > 1 or sizes[0] not in ((0, 0), sizes[-1]):  # Only a converted file's first has none.
        raise _Unreadable("is damaged: its actions differ in size. Record it again.")
    size, branches = sizes[-1]
    if not size + branches:
        raise _Unreadable("holds no actions. Record it again, with an agent that has some.")
    rows = np.stack([np.concatenate(part) if any(map(len, part)) else np.zeros(size + branches) for part in parts])
    continuous, discrete = rows[:, :size], rows[:, size:]
    if not (np.isfinite(continuous).all() and (np.abs(discrete) < 1 << 31).all()):
        raise _Unreadable("holds an action that is NaN or infinite. Mend the Heuristic method, and record it again.")
    choices = declared.discrete_branches if branches == declared.discrete_size else discrete.max(0, initial=0) + 1
    if sum(choices) > codec.MOST_ACTIONS:
        raise _Unreadable(f"is damaged: its branches have over {codec.MOST_ACTIONS:,} choices. Record it again.")
    return ActionTuple(continuous, discrete), ActionSpec(size, tuple(choices))


def _action(message: Any, declared: ActionSpec) -> tuple[np.ndarray, np.ndarray]:
    if len(message.continuous) % 4 or len(message.deprecated) % 4:
        raise _Unreadable("is damaged: an action is cut off. Record it again.")
    if message.continuous or message.discrete:
        return np.frombuffer(message.continuous, "<f4"), np.array(message.discrete, np.int32)
    values = np.frombuffer(message.deprecated, "<f4")
    return values[: declared.continuous_size], values[declared.continuous_size :]


def read_recordings(path: Path, float_order: FloatOrder) -> dict[Path, Recording]:
    """Reads a file, or each one in a folder."""
    return {file: read_demo(file, float_order) for file in demo_files(path)}
