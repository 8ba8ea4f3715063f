"""Inference, each update and both drivers, on JAX's default device. A case gives its compilation and its rate."""

import functools
import itertools
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from benchmarks.bench import Bench, table
from benchmarks.timing import time_compiled, time_training
from jaxagents import ActionSpec, BehaviorSpec, ObservationSpec
from jaxagents.algos import POCA, PPO, SAC, Batch, Outcomes, PPOCoefficients, SACCoefficients, Targets
from jaxagents.env import BuiltinEnvironment
from jaxagents.env.builtin.cart_pole import CartPole
from jaxagents.nets import Actor, Architecture, Mates

SPEC, MATES, STEPS_EACH = BehaviorSpec([ObservationSpec((64,))], ActionSpec(8, ())), 2, 32


def _started(kind: Any, width: int) -> tuple[Any, Any]:
    algorithm = kind(Actor(SPEC, Architecture((width, width)), squashed=not kind.on_policy))
    return algorithm, jax.jit(algorithm.init)(jax.random.PRNGKey(0))


def _noise(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def inference(width: int, size: int, seconds: float) -> tuple[float, float]:
    algorithm, state = _started(PPO, width)
    inputs = state.policy, [_noise(size, 64)], np.zeros((size, 0), bool), state.key
    compilation, call = time_compiled(algorithm.act, *inputs, seconds=seconds)
    return compilation, size / call


def update(kind: Any, width: int, size: int, seconds: float) -> tuple[float, float]:
    (algorithm, state), valid = _started(kind, width), np.ones((1, size), bool)
    obs, number = (_noise(1, size, 64),), _noise(1, size)
    action, theirs = (jax.tree.map(lambda x: x[None], SPEC.action_spec.random_action(size * n)) for n in (1, MATES))
    theirs = jax.tree.map(lambda x: x.reshape(1, size, MATES, x.shape[-1]), theirs)
    batch = Batch(
        obs,
        np.zeros((1, size, 0), bool),
        action,
        _noise(1, size, 8),
        valid,
        Outcomes(obs, number, number, ~valid, ~valid),
        Targets(number, number[..., None], number[..., None]),
        mates=Mates((_noise(1, size, MATES, 64),), np.ones((1, size, MATES), bool), theirs),
    )
    coefficients = PPOCoefficients() if kind.on_policy else SACCoefficients()
    compilation, call = time_compiled(algorithm.update, state, batch, coefficients, seconds=seconds)
    return compilation, size / call


def training(driver: str, width: int, size: int, seconds: float) -> tuple[float, float]:
    """PPO on CartPole with `size` agents: a buffer is `STEPS_EACH` of each, in 8 minibatches for 3 epochs."""
    areas = max(1, size // CartPole.arenas)
    buffer = areas * CartPole.arenas * STEPS_EACH
    entry = {"hyperparameters": {"buffer_size": buffer, "batch_size": buffer // 8}, "summary_freq": buffer}
    entry |= {"network_settings": {"hidden_units": width}, "time_horizon": STEPS_EACH}
    config = {"default_settings": entry | {"max_steps": 10**12, "checkpoint_interval": 10**12}}
    if driver == "device":
        return time_training(config, CartPole(), num_areas=areas, seconds=seconds)
    return time_training(config, BuiltinEnvironment(CartPole(), num_areas=areas), seconds=seconds)


CASES: dict[str, Callable[[int, int, float], tuple[float, float]]] = {
    "inference": inference,
    **{f"{kind.__name__.lower()}-update": functools.partial(update, kind) for kind in (PPO, SAC, POCA)},
    **{f"{driver}-driver": functools.partial(training, driver) for driver in ("device", "host")},
}
WIDTHS, SIZES = (128, 512), (64, 1024)


def parts(bench: Bench) -> str:
    results = [
        {"case": case, "width": width, "size": size}
        | dict(zip(("compile_s", "steps_per_s"), CASES[case](width, size, 2 * bench.scale), strict=True))
        for width, size, case in itertools.product(WIDTHS, SIZES, CASES)
    ]
    (bench.output / "parts.json").write_text(json.dumps(results, indent=2), encoding="utf-8")
    _plot(results, bench.output / "parts.png")
    by_row = itertools.groupby(results, lambda each: (each["width"], each["size"]))
    rows = [[*map("{:,}".format, row), *(f"{each['steps_per_s']:,.0f}" for each in cases)] for row, cases in by_row]
    return table(["Units", "Batch or agents", *CASES], rows)


def _plot(results: list[dict[str, Any]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((3.2 * len(CASES) + 1, 3.8), layout="constrained")
    for axis, case in zip(figure.subplots(1, len(CASES)), CASES, strict=True):
        for width in WIDTHS:
            rates = [each["steps_per_s"] for each in results if (each["case"], each["width"]) == (case, width)]
            axis.loglog(SIZES, rates, marker="o", label=f"2 layers of {width}")
        axis.set(title=case, xlabel="Batch or agents", ylabel="Steps per second")
        axis.legend()
    figure.savefig(path)
