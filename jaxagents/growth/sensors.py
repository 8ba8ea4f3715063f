"""Working out which sensor of an earlier scene each present one is, and where its values have gone."""

import itertools
import math
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jaxagents.errors import ConfigError
from jaxagents.growth.axes import NEW, nested
from jaxagents.specs import BehaviorSpec, ObservationSpec, sensor_names

_STACKING = re.compile(r"StackingSensor_size(\d+)_")
_SIZE = re.compile(r"_size\d+$")
_GRAY_AND_COLOUR = {1, 3}


class ValueEdits(NamedTuple):
    """The settings `inserted_values` and `removed_values`: positions within one frame, by sensor."""

    inserted: Mapping[str, Sequence[int]] | None = None
    removed: Mapping[str, Sequence[int]] | None = None


class Frames(NamedTuple):
    """A sensor's stacked frames, and the values of each. An image's values are its channels."""

    frames: int
    values: int


class SensorMatch(NamedTuple):
    old: int  # The earlier sensor's position.
    before: Frames
    now: Frames
    frame_source: np.ndarray  # For each value of a frame, the earlier one or `NEW`.
    was_told: bool  # Whether a setting gave that.
    other_reading: Frames | None = None  # What a model's sensor may also have been.

    @property
    def source(self) -> np.ndarray:
        """The same for the whole sensor. Unity sends the oldest frame first, so frames are added at the front."""
        frames = np.arange(self.now.frames) + self.before.frames - self.now.frames
        return nested(np.maximum(frames, NEW), self.frame_source, self.before.values)

    @property
    def inserted(self) -> list[int]:
        return np.flatnonzero(self.frame_source == NEW).tolist()

    @property
    def removed(self) -> list[int]:
        return np.setdiff1d(np.arange(self.before.values), self.frame_source).tolist()

    @property
    def changed(self) -> bool:
        return self.before != self.now or bool(self.inserted)


def value_count(sensor: ObservationSpec) -> int:
    """Returns a vector's length, an image's channels, or the values of one entity."""
    return sensor.shape[1 if len(sensor.shape) == 2 else 0]


def plain_name(sensor: ObservationSpec) -> str:
    """Returns its name without the sizes that Unity writes into it."""
    return _SIZE.sub("", _STACKING.sub("", sensor.name))


def pair_sensors(before: Sequence[ObservationSpec], now: Sequence[ObservationSpec]) -> dict[int, int]:
    """Returns the earlier position of each sensor that has one: by its name, and failing that by shape and order."""
    # Without names, a sensor that has grown to its neighbour's size must not be taken for that neighbour.
    grew_in_place = len(before) == len(now) and all(
        _kind(old) == _kind(new) and not (old.name and new.name) and value_count(old) <= value_count(new)
        for old, new in zip(before, now, strict=True)
    )
    if grew_in_place:
        return {index: index for index in range(len(now))}
    candidates = sorted(
        (distance, old, new)
        for old, new in itertools.product(range(len(before)), range(len(now)))
        if (distance := _distance(before[old], now[new]))
    )
    pairs: dict[int, int] = {}
    for _, old, new in candidates:
        if new not in pairs and old not in pairs.values():
            pairs[new] = old
    return pairs


def _distance(old: ObservationSpec, new: ObservationSpec) -> tuple[int, ...] | None:
    """Orders the pairs from the likeliest to be one sensor. It is None for two that cannot be."""
    if _kind(old) != _kind(new):
        return None
    growth = value_count(new) - value_count(old)
    if old.name and plain_name(old) == plain_name(new):
        return 0, old.name != new.name, bool(_SIZE.search(old.name)) != bool(_SIZE.search(new.name)), abs(growth)
    if old.shape == new.shape:
        return (1,)
    if old.name and new.name:
        return None
    frames, values = _frames(new)
    if frames > 1 and values and value_count(old) % values == 0:
        return (2,)
    return 3, growth < 0, abs(growth)


def match_sensors(before: BehaviorSpec, now: BehaviorSpec, edits: ValueEdits) -> list[SensorMatch | None]:
    """Returns a match for each present sensor, or None for a new one. Raises if the `edits` cannot be true."""
    pairs = pair_sensors(before.observation_specs, now.observation_specs)
    inserted = _by_position(edits.inserted, now, pairs, "inserted_values")
    removed = _by_position(edits.removed, now, pairs, "removed_values")
    matches: list[SensorMatch | None] = []
    for index, (sensor, name) in enumerate(zip(now.observation_specs, sensor_names(now), strict=True)):
        if index not in pairs:
            matches.append(None)
            continue
        earlier = before.observation_specs[pairs[index]]
        match = _match(name, pairs[index], earlier, sensor, inserted.get(index), removed.get(index))
        changed_colour = len(sensor.shape) == 3 and {match.before.values, match.now.values} == _GRAY_AND_COLOUR
        matches.append(None if changed_colour and not match.was_told else match)
    return matches


def _kind(sensor: ObservationSpec) -> tuple[int, ...]:
    """Sensors of different kinds share no weights. Neither do pictures of different sizes."""
    return sensor.shape[1:] if len(sensor.shape) == 3 else (len(sensor.shape),)


def _by_position(
    setting: Mapping[str, Sequence[int]] | None, spec: BehaviorSpec, pairs: Mapping[int, int], key: str
) -> dict[int, set[int]]:
    names = sensor_names(spec)
    found = {}
    for wanted, positions in (setting or {}).items():
        named = [i for i in pairs if wanted in (names[i], plain_name(spec.observation_specs[i]), f"#{i}")]
        if len(named) != 1:
            known = ", ".join(repr(names[index]) for index in sorted(pairs)) or "none"
            raise ConfigError(f"{key} names {wanted!r}, but the sensors that both scenes have are: {known}.")
        found[named[0]] = set(positions)
    return found


def _match(
    name: str,
    old: int,
    earlier: ObservationSpec,
    sensor: ObservationSpec,
    inserted: set[int] | None,
    removed: set[int] | None,
) -> SensorMatch:
    now = _frames(sensor)
    was_told = inserted is not None or removed is not None
    inserted = inserted or set()
    removed = removed or set()
    values_if_told = now.values - len(inserted) + len(removed)
    readings = [_frames(earlier)] if earlier.name or not sensor.name else _readings(earlier, now, values_if_told)
    before = readings[0]
    if not was_told:
        inserted = set(range(before.values, now.values))
        removed = set(range(now.values, before.values))
    stay = [position for position in range(before.values) if position not in removed]
    places = [position for position in range(now.values) if position not in inserted]
    if was_told and not (before.values == values_if_told and len(stay) == len(places) == now.values - len(inserted)):
        raise ConfigError(
            f"sensor {name!r} had {before.values} values in each frame and has {now.values}, which inserted_values "
            f"{sorted(inserted)} and removed_values {sorted(removed)} do not explain. Positions count from 0. If the "
            "settings are left over from an earlier change, delete them."
        )
    source = np.full(now.values, NEW)
    source[places] = stay
    return SensorMatch(old, before, now, source, was_told, None if was_told or len(readings) == 1 else readings[1])


def _frames(sensor: ObservationSpec) -> Frames:
    frames = math.prod(map(int, _STACKING.findall(sensor.name)))
    size = value_count(sensor)
    return Frames(frames, size // frames) if frames and size % frames == 0 else Frames(1, size)


def _readings(earlier: ObservationSpec, now: Frames, values: int) -> list[Frames]:
    """A model does not say how many frames it had. It returns the likely readings, in which only one thing changed."""
    size = value_count(earlier)
    same_frames = Frames(now.frames, size // now.frames) if size % now.frames == 0 else None
    if not (values > 0 and size and size % values == 0):
        return [same_frames or Frames(1, size)]
    same_values = Frames(size // values, values)
    is_sure = 1 in (same_values.frames, now.frames) or same_frames == same_values
    return [same_values] if is_sure or not same_frames else [same_values, same_frames]
