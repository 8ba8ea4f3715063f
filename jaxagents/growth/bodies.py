"""Carrying the weights of a `Body` over. New inputs get weights of 0, and new units copy old ones."""

import re
from collections.abc import Hashable, Mapping

import numpy as np

from jaxagents.growth.axes import NEW, appended, joined, nested, repeated, take
from jaxagents.growth.change import Change
from jaxagents.growth.sensors import value_count
from jaxagents.nets.attention import ENTITY_WIDTH
from jaxagents.nets.body import Body
from jaxagents.nets.memory import GATES

_ENTITIES = "entities"
_CONTINUOUS = "continuous"
_OF_ONE_SENSOR = re.compile(r"(images_|encoders_|entities/(?:context_)?embeddings_)(\d+)(/.*)")


def widened(saved: np.ndarray, shape: tuple[int, ...], rows: np.ndarray | None = None) -> np.ndarray | None:
    """Resizes a layer's kernel [..., inputs, units] or one of its vectors. By default, new inputs come last."""
    if saved.ndim != len(shape) or saved.shape[:-2] != shape[:-2] or not saved.ndim or not saved.shape[-1]:
        return saved if saved.shape == shape else None
    values = take(saved, repeated(saved.shape[-1], shape[-1]), -1)
    if saved.ndim == 1:
        return values
    return take(values, appended(saved.shape[-2], shape[-2]) if rows is None else rows, -2)


class BodyTransfer:
    """Knows where each input of an actor's or a critic's body used to be. Paths are those below `body/`."""

    def __init__(self, change: Change, *, of_critic: bool) -> None:
        self._change = change
        self._before, self._now = change.bodies(of_critic=of_critic)

    def carried(self, path: str, shape: tuple[int, ...], saved: Mapping[str, np.ndarray]) -> np.ndarray | None:
        """Returns the new array, or None if it starts afresh. `saved` are the arrays of the earlier body."""
        old = saved.get(self._earlier_path(path))
        if old is None:  # What a new sensor says must not yet change how the old entities are seen.
            return np.zeros(shape, np.float32) if path.startswith("entities/context_embeddings") else None
        if path.startswith(("own/", "encoders_")) or (path.startswith("lstm/") and self._now.architecture.own_cell):
            return self._of_own_module(path, old, shape)
        if self._now.architecture.encoder and not self._change.same_sensors:  # Its encodings' sizes are unknown.
            return old if old.shape == shape else None
        if re.fullmatch(r"lstm/(kernel|recurrent_kernel|bias)", path):
            units = old.shape[-1] // len(GATES)
            old = take(old, nested(np.arange(len(GATES)), repeated(units, shape[-1] // len(GATES)), units), -1)
        elif path.startswith("hyper/generator/"):
            old = self._generator(old, shape)
        if old is None or not path.endswith("/kernel"):
            return None if old is None else widened(old, shape)
        return widened(old, shape, self._rows(path, old.shape[-2], shape[-2]))

    def inputs(self, before: int, now: int, *, with_choices: bool = False) -> np.ndarray:
        """Returns the source of all sensors' encodings, and of the action that follows them if `now` has room."""
        if self._now.make_own or self._now.architecture.encoder:
            sizes, parts = self._opaque_encoding(before, now, with_choices)
        else:
            sizes, parts = self._encodings(self._before.fixed_sensors, self._now.fixed_sensors)
            if self._before.entity_sensors:
                sizes[_ENTITIES] = ENTITY_WIDTH
            if self._now.entity_sensors:
                parts.append((_ENTITIES, np.arange(ENTITY_WIDTH)))
        old, new = self._change.before.spec.action_spec, self._change.now.spec.action_spec
        if now > sum(len(source) for _, source in parts):
            sizes[_CONTINUOUS] = old.continuous_size
            parts.append((_CONTINUOUS, appended(old.continuous_size, new.continuous_size)))
        if with_choices:
            had = dict(enumerate(old.discrete_branches))
            sizes |= {("branch", branch): choices for branch, choices in had.items()}
            parts += [(("branch", i), appended(had.get(i, 0), each)) for i, each in enumerate(new.discrete_branches)]
        return joined(sizes, parts)

    def _opaque_encoding(
        self, before: int, now: int, with_choices: bool
    ) -> tuple[dict[Hashable, int], list[tuple[Hashable, np.ndarray]]]:
        """A module of the user's gives features of which only the number is known."""
        if with_choices:
            old, new = self._change.before.spec.action_spec, self._change.now.spec.action_spec
            before -= old.continuous_size + sum(old.discrete_branches)
            now -= new.continuous_size + sum(new.discrete_branches)
        return {"own": before}, [("own", appended(before, now))]

    def _earlier_path(self, path: str) -> str:
        """Modules are numbered by their sensors, which may have moved. A new sensor's get a path that none has."""
        if not (parts := _OF_ONE_SENSOR.fullmatch(path)):
            return path
        kind, _, rest = parts.groups()
        match = self._change.matches[self._sensor_of(parts)]
        if not match or match.old not in self._before.read_sensors:
            return ""
        number = self._before.entity_sensors.index(match.old) if kind.startswith(_ENTITIES) else match.old
        return f"{kind}{number}{rest}"

    def _sensor_of(self, parts: re.Match[str]) -> int:
        return self._now.entity_sensors[int(parts[2])] if parts[1].startswith(_ENTITIES) else int(parts[2])

    def _rows(self, path: str, before: int, now: int) -> np.ndarray | None:
        """Returns the source of a kernel's inputs, if it reads sensors."""
        if self._now.architecture.encoder:
            return None
        if path == "mlp/layers_0/kernel":
            return self.inputs(before, now)
        if path == "entities/context/kernel":
            return joined(*self._encodings(self._before.fixed_sensors, self._now.fixed_sensors))
        if path == "hyper/mlp/layers_0/kernel":
            return joined(*self._encodings(self._before.goal_sensors, self._now.goal_sensors))
        parts = _OF_ONE_SENSOR.fullmatch(path)
        if not parts or "context" in parts[1] or not (match := self._change.matches[self._sensor_of(parts)]):
            return None
        if parts[1].startswith(_ENTITIES):
            return match.source
        encoders = {body.architecture.image_encoder for body in (self._before, self._now)}
        if encoders == {"fully_connected"}:
            pixels = now // len(match.source)
            return nested(match.source, np.arange(pixels), pixels)
        return match.source if parts[3] in ("/stages_0/kernel", "/stages_0/entry/kernel") else None

    def _encodings(
        self, before: list[int], now: list[int]
    ) -> tuple[dict[Hashable, int], list[tuple[Hashable, np.ndarray]]]:
        """Returns what `joined` takes, for these vectors and images."""
        sizes: dict[Hashable, int] = {index: _encoded_size(self._before, index) for index in before}
        parts: list[tuple[Hashable, np.ndarray]] = []
        for index in now:
            size = _encoded_size(self._now, index)
            if not (match := self._change.matches[index]):
                parts.append((None, np.full(size, NEW)))
            elif len(self._now.sensors[index].shape) == 3:
                parts.append((match.old, appended(self._before.widths[0], size)))
            else:
                parts.append((match.old, match.source))
        return sizes, parts

    def _generator(self, old: np.ndarray, shape: tuple[int, ...]) -> np.ndarray | None:
        """Its units are the entries of a matrix [inputs, features], which is resized as a kernel would be."""
        if len(self._before.widths) != len(self._now.widths):
            return None
        had, has = self._before.widths[-1], self._now.widths[-1]
        before, now = old.shape[-1] // had, shape[-1] // has
        rows = self.inputs(before, now) if len(self._now.widths) == 1 else appended(before, now)
        return take(old, nested(rows, repeated(had, has), had), -1)

    def _of_own_module(self, path: str, old: np.ndarray, shape: tuple[int, ...]) -> np.ndarray | None:
        """A kernel with as many rows as the joined vectors is taken to read them. Nothing else is resized."""
        if path.startswith("own/") and old.ndim == len(shape) == 2 and old.shape[1] == shape[1]:
            vectors = ([i for i in body.read_sensors if len(body.sensors[i].shape) == 1] for body in self._bodies)
            sizes, parts = self._encodings(*vectors)
            had, has = (actor.spec.action_spec.continuous_size for actor in (self._change.before, self._change.now))
            with_action = sizes | {_CONTINUOUS: had}, [*parts, (_CONTINUOUS, appended(had, has))]
            for sizes_before, parts_now in ((sizes, parts), with_action):
                rows = joined(sizes_before, parts_now)
                if (len(old), shape[0]) == (sum(sizes_before.values()), len(rows)):
                    return take(old, rows, 0)
        return old if old.shape == shape else None

    @property
    def _bodies(self) -> tuple[Body, Body]:
        return self._before, self._now


def _encoded_size(body: Body, sensor: int) -> int:
    return body.widths[0] if len(body.sensors[sensor].shape) == 3 else value_count(body.sensors[sensor])
