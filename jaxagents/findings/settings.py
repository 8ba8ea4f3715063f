"""Rules about settings that are valid, but can hardly be what was meant."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from jaxagents.config.behavior import AUTO, OUR_TRAINERS, BehaviorSettings
from jaxagents.findings.finding import Finding


class _Plausible(NamedTuple):
    """Far wider than the usual range, which is given for the message."""

    lowest: float
    highest: float
    usual: str
    too_low: str
    too_high: str


_HYPERPARAMETERS = {
    "learning_rate": _Plausible(
        1e-6, 0.02, "1e-4 to 1e-3", "the weights will hardly move", "each update will wreck the policy"
    ),
    "beta": _Plausible(0, 0.5, "1e-4 to 0.01", "it punishes exploring", "the agent will keep acting at random"),
    "epsilon": _Plausible(
        0.005, 0.9, "0.1 to 0.3", "an update can hardly change the policy", "nothing limits the size of an update"
    ),
    "num_epoch": _Plausible(1, 100, "3 to 10", "", "each update will overfit its buffer, and take long"),
}
_GAMMA = _Plausible(0.1, math.inf, "0.9 to 0.995", "the agent will care only for its very next reward", "")


def setting_findings(behavior: str, settings: BehaviorSettings) -> Iterator[Finding]:
    if settings.trainer_type not in (AUTO, *OUR_TRAINERS):  # A plugin's settings may mean other things.
        return
    values = settings.model_dump().get("hyperparameters", {})
    for key, plausible in _HYPERPARAMETERS.items():
        yield from _judge(behavior, f"hyperparameters.{key}", values.get(key), plausible)
    if extrinsic := settings.reward_signals.get("extrinsic"):
        yield from _judge(behavior, "reward_signals.extrinsic.gamma", extrinsic.gamma, _GAMMA)


def _judge(behavior: str, key: str, value: Any, plausible: _Plausible) -> Iterator[Finding]:
    if value is None or plausible.lowest <= value <= plausible.highest:
        return
    harm = plausible.too_low if value < plausible.lowest else plausible.too_high
    message = f"{key} is {value:g}, so {harm}. The usual range is {plausible.usual}."
    yield Finding("setting-implausible", "warning", behavior, message, setting=key, evidence={"value": value})
