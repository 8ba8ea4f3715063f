"""Rules about what the agent sees."""

import re
from collections.abc import Iterator

import numpy as np

from jaxagents.findings.case import FEWEST_STEPS, Case
from jaxagents.findings.evidence import OUTLIER_RATIO, SensorEvidence
from jaxagents.findings.finding import Finding, warning_if
from jaxagents.findings.transitions import FINGERPRINT, PEAK, has_values
from jaxagents.specs import ObservationType
from jaxagents.wording import number, values_of

STEPS_FOR_CONSTANT = 4000
_FEWEST_EPISODES_FOR_CONSTANT = 20  # A target's position may change only from one episode to the next.
_LARGE = 25.0
_TINY = 0.01
_SWAMPED_RATIO = 100.0  # Between the normaliser's deviation and the usual values.
_RAY = re.compile(r"Ray|(?<![A-Za-z])(ray|RAY)")  # As a word of a name, and not in Grayscale or Array.


def observation_findings(case: Case) -> Iterator[Finding]:
    evidence = case.evidence
    if evidence.rewards.count < FEWEST_STEPS:
        return
    if evidence.sees_nothing:
        yield _no_observation(case)
        return
    for sensor in evidence.sensors:
        yield from _too_large(case, sensor)
        yield from _outlier(case, sensor)
        yield from _constant(case, sensor)
    yield from _too_small(case)


def _no_observation(case: Case) -> Finding:
    steps = case.evidence.rewards.count
    return case.finding(
        "no-observation",
        "warning",
        f"Nothing that the agent observes has changed in {steps:,} steps, so it cannot tell one situation from "
        "another. Check that CollectObservations is overridden and calls AddObservation with live values, and that "
        "the sensor components are on the agent or its children.",
        evidence={"steps": steps},
    )


def _too_large(case: Case, sensor: SensorEvidence) -> Iterator[Finding]:
    size = _usual_size(sensor)
    rank = len(sensor.spec.shape)
    indices = []
    if has_values(sensor.spec):
        indices = np.flatnonzero(size > _LARGE).tolist()
        largest = size.max(initial=0)
        subject = f"{values_of(sensor.name, indices)} {'reaches' if len(indices) == 1 else 'reach'}"
    else:
        largest = size[PEAK]
        subject = f"Sensor {sensor.name!r} reaches"
    scales_images = case.normalizes and case.settings.network_settings.normalize is not True
    if largest <= _LARGE or (rank == 1 and case.normalizes) or (rank == 3 and scales_images):
        return
    fix = "Divide by the largest value in the scene"
    if rank != 2:
        fix += f", or set 'normalize: {'true' if rank == 1 else 'exact'}' under network_settings"
    yield case.finding(
        "observation-scale",
        "warning",
        f"{subject} {number(largest)}, but a network learns from values near ±1. {fix}. For positions, "
        "observe them relative to the agent or its area, as with localPosition.",
        sensor=sensor.name,
        indices=indices,
        evidence={"size": float(largest)},
    )


def _too_small(case: Case) -> Iterator[Finding]:
    """One tiny value among others may be a jitter that means nothing, so this needs all of them to be tiny."""
    changing = [sensor for sensor in case.evidence.sensors if not sensor.constant.all()]
    if case.normalizes or not all(has_values(sensor.spec) for sensor in changing):
        return
    widest = max(changing, key=lambda sensor: (sensor.highest - sensor.lowest).max())
    width = float((widest.highest - widest.lowest).max())
    if width < _TINY:
        yield case.finding(
            "observation-scale",
            "warning",
            f"No value of sensor {widest.name!r}, or of any other, changes by more than {number(width)}, but a network "
            "learns from changes of about 1. Multiply the values in the scene, or set 'normalize: exact' under "
            "network_settings.",
            sensor=widest.name,
            indices=np.flatnonzero(~widest.constant).tolist(),
            evidence={"size": width},
        )


def _outlier(case: Case, sensor: SensorEvidence) -> Iterator[Finding]:
    """Most steps are not watched, but the normaliser has absorbed them all."""
    if not has_values(sensor.spec):
        return
    usual = np.maximum(_usual_size(sensor), 1)
    peak = np.maximum(-sensor.lowest, sensor.highest)
    seen = peak > OUTLIER_RATIO * usual
    deviation = sensor.normalizer_deviation
    if seen.any():
        indices = np.flatnonzero(seen).tolist()
        worst = int(np.argmax(peak / usual))
        evidence = {"peak": float(peak[worst])}
        sign = f"has reached {number(peak[worst])}"
    elif deviation is not None and (swamped := (deviation > _SWAMPED_RATIO * usual) & ~sensor.rests).any():
        indices = np.flatnonzero(swamped).tolist()
        worst = int(np.argmax(swamped * deviation / usual))
        evidence = {"deviation": float(deviation[worst])}
        sign = f"must once have been huge, since the normaliser now divides it by {number(deviation[worst])}"
    else:
        return
    low, high = float(sensor.usual_low[worst]), float(sensor.usual_high[worst])
    harm = "One such value swamps the normaliser, and the agent no longer sees the usual ones"
    yield case.finding(
        "observation-outlier",
        "warning",
        f"{values_of(sensor.name, [worst])} usually lies from {number(low)} to {number(high)}, but {sign}. "
        f"{harm if case.normalizes else 'One such value can spoil an update'}. Clamp it with Mathf.Clamp, and look for "
        "a division by almost zero, or a stand-in for 'nothing' such as float.MaxValue.",
        sensor=sensor.name,
        indices=indices,
        evidence=evidence | {"usual_low": low, "usual_high": high},
    )


def _constant(case: Case, sensor: SensorEvidence) -> Iterator[Finding]:
    steps = case.evidence.rewards.count
    constant = sensor.constant if has_values(sensor.spec) else sensor.constant[[FINGERPRINT]]
    if steps < STEPS_FOR_CONSTANT or not constant.any():
        return
    is_ray = has_values(sensor.spec) and bool(_RAY.search(sensor.name))
    is_goal = sensor.spec.observation_type is ObservationType.GOAL_SIGNAL
    may_be_a_parameter = case.has_parameters and has_values(sensor.spec)
    may_be_empty = len(sensor.spec.shape) == 2  # Nothing may have come near a buffer sensor yet.
    had_the_chance = case.untrained and case.evidence.returns.count >= _FEWEST_EPISODES_FOR_CONSTANT
    looks_dead = not has_values(sensor.spec) or _has_dead_value(sensor)
    certain = had_the_chance and looks_dead and not (is_ray or is_goal or may_be_a_parameter or may_be_empty)

    indices = np.flatnonzero(constant).tolist() if has_values(sensor.spec) else []
    if not indices:
        sign = f"Sensor {sensor.name!r} has not changed"
    elif len(indices) == 1:
        sign = f"{values_of(sensor.name, indices)} has stayed at {number(sensor.lowest[indices[0]])}"
    else:
        sign = f"{values_of(sensor.name, indices)} have not changed"
    if is_ray:
        fix = "A tag that no ray has hit looks like that. Check Detectable Tags, Ray Length and Ray Layer Mask."
    elif len(sensor.spec.shape) == 3:
        fix = "Check that it faces something that moves. A camera cannot render under --no-graphics."
    elif certain:
        fix = (
            "Check that it reads what you meant: a kinematic Rigidbody has no velocity, and a Space Size that is too "
            "large is padded with zeros. If it stands for something that the agent has not reached yet, all is well."
        )
    else:
        fix = "That is fine for a fixed height, or for something that has not come up yet. Otherwise, check it."
    yield case.finding(
        "observation-constant",
        warning_if(certain),
        f"{sign} in {steps:,} steps. {fix}",
        sensor=sensor.name,
        indices=indices,
        evidence={"steps": steps},
    )


def _has_dead_value(sensor: SensorEvidence) -> bool:
    """Whether a run of constant values is all zeros and has no flag beside it.

    A constant other than 0 is mostly a height or a size. Among flags and cells, some have simply not come up yet.
    """
    extremes = np.append(sensor.lowest, sensor.highest)
    if (extremes == extremes.round()).all() and (sensor.highest > 1).any():  # It holds the numbers of cells.
        return False
    is_flag = np.pad(sensor.rests, 1)
    edges = np.flatnonzero(np.diff(np.pad(sensor.constant, 1)))
    return any(
        not (sensor.lowest[first:end].any() or is_flag[first] or is_flag[end + 1])
        for first, end in edges.reshape(-1, 2)
    )


def _usual_size(sensor: SensorEvidence) -> np.ndarray:
    return np.maximum(np.abs(sensor.usual_low), np.abs(sensor.usual_high))
