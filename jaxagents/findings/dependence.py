"""Whether what follows a step depends on its action.

Each test asks whether the mean of a product is 0: of something about the action, something about the outcome, and
perhaps something about the situation. That holds for every product if random actions have no effect. A policy that
reacts to its observations can only make actions seem to matter, so the error is always on the side of silence.
"""

import statistics
from typing import NamedTuple

import numpy as np

from jaxagents.findings.transitions import FINGERPRINT, Transitions, has_values
from jaxagents.specs import BehaviorSpec

CONCLUSIVE_STEPS = 4000  # With fewer, a faint effect is easily missed.
_FEWEST_STEPS = 400
_LONGEST_DELAY = 4  # In decisions, between an action and its effect.
_TRIED_SHARE = 0.95  # Of the steps, whose choice must be one that has been tried often enough.
_FEWEST_OF_A_CHOICE = 40
_CHANCE = 0.002  # That some test or other passes although the actions have no effect.
_MOST_ACTION_FEATURES = 512
_MOST_CHANGES = 512
_MOST_SITUATIONS = 256
_FEW = 24  # Where a test takes three factors, this many of each are tried.
_COMPONENTS = 16


class Dependence(NamedTuple):
    """The strongest sign of an effect and the strength that chance would explain, both in standard errors."""

    steps: int
    strongest: float
    threshold: float

    @property
    def found(self) -> bool:
        return self.strongest > self.threshold


def dependence_on_actions(spec: BehaviorSpec, steps: Transitions) -> Dependence | None:
    """Returns None if these steps could not show an effect: they are too few, or an image changes in unknown ways."""
    if steps.size < _FEWEST_STEPS:
        return None
    sensors = list(zip(spec.observation_specs, steps.obs, steps.next_obs, strict=True))
    if any((now != then)[:, FINGERPRINT].any() for sensor, now, then in sensors if not has_values(sensor)):
        return None
    actions = _action_features(spec, steps)
    if actions is None:
        return None
    nothing = np.zeros((steps.size, 0))
    obs = np.hstack([nothing, *(now for sensor, now, _ in sensors if has_values(sensor))])
    next_obs = np.hstack([nothing, *(then for sensor, _, then in sensors if has_values(sensor))])
    situations = _standardized(obs, _MOST_SITUATIONS)
    components = _main_components(situations)
    actions = _unpredictable_part(actions, components)
    change = next_obs - obs
    changes = _unpredictable_part(_standardized(change, _MOST_CHANGES), components)
    results = _standardized(np.column_stack([steps.reward, steps.terminated]))
    memories = _standardized(_episode_means(situations, steps.follows))

    outcomes = [results, _standardized(np.abs(changes).sum(axis=1, keepdims=True))]
    acceleration = np.where(steps.follows[:, None], change - np.roll(change, 1, 0), 0)
    accelerations = _unpredictable_part(_standardized(acceleration, _MOST_CHANGES), components)
    outcomes += [changes, _standardized(np.abs(changes)), accelerations]
    scores = [_scores(actions, np.hstack(outcomes))]
    later = np.hstack([results, changes, accelerations])
    for _ in range(_LONGEST_DELAY):
        later = np.roll(later * steps.follows[:, None], -1, 0)
        scores.append(_scores(actions, later))
    scores += [_scores(actions, result[:, None] * np.hstack([situations, memories])) for result in results.T]
    few_actions = _some(actions, _FEW)
    few_situations = _some(situations, _FEW)
    scores += [_scores(few_actions, each[:, None] * few_situations) for each in _some(changes, _FEW).T]

    tests = max(sum(each.size for each in scores), 1)
    threshold = -statistics.NormalDist().inv_cdf(_CHANCE / tests / 2)
    return Dependence(steps.size, float(max(each.max(initial=0) for each in scores)), threshold)


def _action_features(spec: BehaviorSpec, steps: Transitions) -> np.ndarray | None:
    """Returns [N, F], or None if the choices have hardly been tried. One that is nearly always masked is left out."""
    if 2 * spec.action_spec.continuous_size + sum(spec.action_spec.discrete_branches) > _MOST_ACTION_FEATURES:
        return None
    continuous = steps.action.continuous
    features = [continuous, np.abs(continuous)]
    for choices, size in zip(steps.action.discrete.T, spec.action_spec.discrete_branches, strict=True):
        tried = np.bincount(choices, minlength=size) >= _FEWEST_OF_A_CHOICE
        if tried[choices].mean() < _TRIED_SHARE:
            return None
        features.append(choices[:, None] == np.flatnonzero(tried))
    standardized = _standardized(np.hstack(features))
    return standardized if standardized.size else None


def _main_components(situations: np.ndarray) -> np.ndarray:
    _, directions = np.linalg.eigh(situations.T @ situations)
    return situations @ directions[:, -_COMPONENTS:]


def _unpredictable_part(values: np.ndarray, components: np.ndarray) -> np.ndarray:
    """Takes out what the situation explains: of an action a policy's leanings, and of a change the body's momentum."""
    weights, *_ = np.linalg.lstsq(components, values, rcond=1e-4)
    return values - components @ weights


def _episode_means(values: np.ndarray, follows: np.ndarray) -> np.ndarray:
    """Returns, for each row, the mean of the rows of its episode so far. A cue that has gone still shows in it."""
    rows = np.arange(len(values))
    first = np.maximum.accumulate(np.where(follows, 0, rows))
    totals = np.cumsum(values, axis=0)
    return (totals - totals[first] + values[first]) / (rows - first + 1)[:, None]


def _scores(actions: np.ndarray, outcomes: np.ndarray) -> np.ndarray:
    """Returns how many standard errors the mean of each product lies from 0, [F, G]."""
    return np.abs(actions.T @ outcomes) / np.sqrt(np.square(actions).T @ np.square(outcomes) + 1e-6)


def _standardized(values: np.ndarray, most: int | None = None) -> np.ndarray:
    """Keeps the columns that change. Rare large values are clipped, since they would drown the others."""
    changing = _some(values[:, values.min(axis=0) < values.max(axis=0)], most).astype(np.float64)
    centered = changing - changing.mean(axis=0)
    clipped = np.clip(centered / centered.std(axis=0), -4, 4)
    return (clipped - clipped.mean(axis=0)).astype(np.float32)


def _some(values: np.ndarray, most: int | None) -> np.ndarray:
    """Returns at most so many columns, evenly spread."""
    if most is None or values.shape[1] <= most:
        return values
    return values[:, np.linspace(0, values.shape[1] - 1, most).astype(int)]
