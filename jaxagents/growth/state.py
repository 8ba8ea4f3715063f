"""Carrying a whole state over: the actor, the normaliser, the critics, the optimizers and the reward signals.

Arrays are named by their paths, with a layer for each branch. An optimizer's moments mirror the weights' paths, so
the same rules move both. So a new weight's variance in Adam starts at 0, which makes its first steps a few times as
large. It needs them: with the variance of its neighbours, a new action beside a precise old one is barely learnt.
"""

import re
from collections.abc import Collection, Mapping
from typing import NamedTuple, TypeAlias

import numpy as np

from jaxagents.growth.axes import NEW, take, told_apart
from jaxagents.growth.bodies import BodyTransfer, widened
from jaxagents.growth.change import Change
from jaxagents.growth.heads import action_head, value_head, with_other_squashing

Arrays: TypeAlias = Mapping[str, np.ndarray]

_ACTOR = "policy/params/"
_MOMENTS = "policy/normalizer/sensors/"
_OF_CRITICS = "critic/", "target/", "reward_scale/", "own/"
_OF_OPTIMIZERS = "opt_state/", "rate_factor"
_AFRESH = "key", "cloning/"
_PART = re.compile(r"(.*?/)(body|head)/(.*)")
_GROUP_INPUT = re.compile(r"(.*/)?critic/(observing|acting)/kernel")
_READS_UNITS = re.compile(r".*?/(head/|body/(mlp/layers_[1-9]|blocks/|lstm/)).*kernel")
_COMES_WITH_A_SENSOR = re.compile(r".*?/body/(images_|entities/|encoders_).*")


class Grown(NamedTuple):
    arrays: dict[str, np.ndarray]
    losses: list[str]  # Why the skill is lost, if it is.
    kept_critics: bool
    fresh_signals: list[str]


def grow(change: Change, saved: Arrays, fresh: Arrays, streams: Collection[str]) -> Grown:
    """Returns the `fresh` arrays with all that can be kept of the `saved`. The reward `streams` are those of both."""
    if change.changes_squashing:
        head = with_other_squashing(_below(saved, f"{_ACTOR}head/"), squashed=change.now.squashed)
        saved = {**saved, **{f"{_ACTOR}head/{path}": values for path, values in head.items()}}
    transfer = _Transfer(change, saved, fresh, streams)
    carried = {path: values for path in fresh if (values := transfer.carried(path)) is not None}
    needed = [path for path in fresh if path not in carried and not transfer.may_be_new(path)]

    losses = list(change.losses())
    if not losses and any(path.startswith(_ACTOR) for path in needed):
        losses = ["A module of your own has changed, so that its weights no longer fit."]
    kept_critics = transfer.critics_are_alike and not any(path.startswith(_OF_CRITICS) for path in needed)
    signals = {path.split("/")[1] for path in fresh if path.startswith("signals/")}
    misfits = {path.split("/")[1] for path in needed if path.startswith("signals/")}
    fresh_signals = sorted(misfits if change.same_sensors else signals)

    afresh = [*_AFRESH, *(f"signals/{name}/" for name in fresh_signals)]
    if not kept_critics:
        afresh += _OF_CRITICS
    if losses or not kept_critics or any(path.startswith("opt_state/") for path in needed):
        afresh += _OF_OPTIMIZERS
    kept = {path: values for path, values in carried.items() if not path.startswith(tuple(afresh))}
    arrays = {path: kept.get(path, values).astype(values.dtype) for path, values in fresh.items()}
    return Grown(arrays, losses, kept_critics, fresh_signals)


class _Transfer:
    def __init__(self, change: Change, saved: Arrays, fresh: Arrays, streams: Collection[str]) -> None:
        self._change = change
        self._saved = saved
        self._fresh = fresh
        self._streams = streams
        self._actors = {parts[1] for path in fresh if (parts := _PART.fullmatch(path)) and parts[2] == "head"}

    def carried(self, path: str) -> np.ndarray | None:
        """Returns the array of that path, or None if it starts afresh."""
        if path.startswith(_MOMENTS):
            return self._moments(path)
        values = self._weights(path, self._fresh[path].shape)
        if values is None or values.shape != self._fresh[path].shape:
            return None
        if self._reads_copied_units(path):
            return told_apart(values, len(self._saved[path]))
        return values

    def _reads_copied_units(self, path: str) -> bool:
        is_weight = path.startswith((_ACTOR, "critic/", "target/")) and path.endswith("kernel") and path in self._saved
        if not is_weight or self._change.now.architecture.own_parts:
            return False
        has_grown = len(self._fresh[path]) > len(self._saved[path])
        return has_grown and bool(_READS_UNITS.fullmatch(path) or self._is_value_head(path))

    def may_be_new(self, path: str) -> bool:
        """Returns whether the rest can be kept without it, as without the encoder of a new sensor."""
        return bool(_COMES_WITH_A_SENSOR.fullmatch(path)) or (self._is_value_head(path) and path not in self._saved)

    @property
    def critics_are_alike(self) -> bool:
        """Whether they have the same layers, which are no narrower, and estimate returns in the same units."""

        def layers(arrays: Arrays) -> set[str]:
            paths = (path for path in arrays if path.startswith(_OF_CRITICS))
            return {path for path in paths if not (self._is_value_head(path) or _COMES_WITH_A_SENSOR.fullmatch(path))}

        old, new = self._change.bodies(of_critic=True)
        sizes = list(
            zip((old.architecture.memory_size, *old.widths), (new.architecture.memory_size, *new.widths), strict=False)
        )
        # The attention of a group's critic divides its width among heads, so it cannot be widened.
        can_widen = not any(path.startswith("critic/attention/") for path in self._fresh)
        fits = all(has >= had if can_widen else has == had for had, has in sizes)
        had_any = any(path.startswith("critic/") for path in self._saved)
        has_any = any(path.startswith("critic/") for path in self._fresh)
        return had_any == has_any and layers(self._saved) == layers(self._fresh) and fits

    def _is_value_head(self, path: str) -> bool:
        is_outside_body = not path.startswith("signals/") and not _PART.fullmatch(path)
        return is_outside_body and path.endswith(
            tuple(f"/{s}/{leaf}" for s in self._streams for leaf in ("kernel", "bias"))
        )

    def _weights(self, path: str, shape: tuple[int, ...]) -> np.ndarray | None:
        old = self._saved.get(path)
        if path.startswith("signals/"):
            return old
        if parts := _PART.fullmatch(path):
            network, part, inner = parts.groups()
            saved = _below(self._saved, f"{network}{part}/")
            if part == "head":
                return action_head(inner, shape, saved) if saved else None
            return BodyTransfer(self._change, of_critic=network not in self._actors).carried(inner, shape, saved)
        if old is None:
            return None
        if self._is_value_head(path):
            return value_head(old, shape, self._change.before.spec.action_spec, self._change.now.spec.action_spec)
        if layer := _GROUP_INPUT.fullmatch(path):
            body = BodyTransfer(self._change, of_critic=True)
            return widened(old, shape, body.inputs(len(old), shape[0], with_choices=layer[2] == "acting"))
        if path.endswith("/log_temperatures"):  # A new branch takes the last of the old ones.
            return old[np.minimum(np.arange(shape[0]), len(old) - 1)]
        return old

    def _moments(self, path: str) -> np.ndarray | None:
        """New values get counts of their own, so that they are learnt at once while the old ones keep their scale."""
        sensor, _, field = path.removeprefix(_MOMENTS).partition("/")
        match = self._change.matches[int(sensor)]
        if not match or not (old := _below(self._saved, f"{_MOMENTS}{match.old}/")):
            return None
        if not match.changed:
            return old[field]
        values = take(np.broadcast_to(old[field], old["mean"].shape), match.source, 0)
        is_new = (match.source == NEW).reshape(-1, *[1] * (values.ndim - 1))
        return np.where(is_new, self._fresh[path], values)


def _below(arrays: Arrays, prefix: str) -> dict[str, np.ndarray]:
    return {path.removeprefix(prefix): values for path, values in arrays.items() if path.startswith(prefix)}
