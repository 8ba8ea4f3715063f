"""JaxMARL's simple_spread: POCA on each driver, and our PPO beside a plain JAX one of the same sizes."""

import collections
import tempfile
import time
from typing import Any

import numpy as np

import jaxagents
from benchmarks import plain_ippo
from benchmarks.bench import Bench, Runs, mean_returns, medians, ratio, table
from jaxagents.env import BuiltinEnvironment
from jaxagents.env.adapters.compiled import make_task
from jaxagents.metrics.statistics import REWARD

_GAME = "MPE_simple_spread_v3"
_BUFFER = 3 * plain_ippo.COPIES * plain_ippo.LENGTH
_WARM_UP_SUMMARIES = 3  # They hold the compilation.


def _ours(trainer_type: str, env: Any, steps: int, seed: int) -> dict[str, float]:
    hyperparameters = {
        "batch_size": plain_ippo.BATCH_SIZE,
        "buffer_size": _BUFFER,
        "learning_rate": plain_ippo.LEARNING_RATE,
        "num_epoch": plain_ippo.EPOCHS,
    }
    entry = {
        "trainer_type": trainer_type,
        "hyperparameters": hyperparameters,
        "network_settings": {"hidden_units": plain_ippo.WIDTH},
        "max_steps": steps,
        "summary_freq": _BUFFER,
        "checkpoint_interval": 2 * steps,
    }
    marks = []
    with tempfile.TemporaryDirectory() as folder:
        callbacks = [lambda _: marks.append(time.perf_counter())]
        run = jaxagents.learn({"default_settings": entry}, env, seed=seed, results_dir=folder, callbacks=callbacks)
        returns = run.metrics()[REWARD]
    steady = marks[_WARM_UP_SUMMARIES:]
    late = returns[-max(len(returns) // 10, 1) :]
    return {"steps_per_s": _BUFFER * (len(steady) - 1) / (steady[-1] - steady[0]), "return": float(np.nanmean(late))}


def teams(bench: Bench) -> str:
    import jaxmarl

    task = make_task("jaxmarl", _GAME)
    steps = max(2 * _WARM_UP_SUMMARIES, round(300 * bench.scale)) * _BUFFER
    few_steps = max(2 * _WARM_UP_SUMMARIES, round(40 * bench.scale)) * _BUFFER
    runs = collections.defaultdict[str, Runs](list)
    for seed in bench.seeds:
        runs["POCA on the device"].append(_ours("poca", task, few_steps, seed))
        runs["on the host"].append(_ours("poca", BuiltinEnvironment(task, seed), few_steps, seed))
        runs["PPO on the device"].append(_ours("ppo", task, steps, seed))
        runs["plain JAX"].append(plain_ippo.train(jaxmarl.make(_GAME), steps, seed))
    names = list(runs)
    rows = []
    for first, second in (names[:2], names[2:]):
        pair = runs[first], runs[second]
        rows.append(
            [f"{first}; {second}", medians(pair, "steps_per_s", ",.0f"), f"{ratio(*pair):.2f}", mean_returns(pair)]
        )
    return table(["Trainers", "Steps per second", "Ratio", "Return"], rows)
