"""The sections of the report in which a trainer's process serves our player. Each gives its tables."""

import statistics
from pathlib import Path

import numpy as np

from benchmarks.bench import Bench, Runs, judged_returns, mean_returns, median, medians, ratio, table
from benchmarks.runs import Trial
from benchmarks.update_alone import update_rate
from benchmarks.workloads import HEAVY, LEARNING, SPEED
from jaxagents.metrics.time_shares import shares_between

_NAMES = {"ours": "jaxagents", "peer": "ML-Agents", "threaded": "jaxagents, threaded"}
_PAUSE, _MANY = 0.005, 8


def speed(bench: Bench) -> str:
    rates, costs = [], []
    for name, workload in SPEED.items():
        runs = bench.side_by_side({who: (who, Trial(name)) for who in ("ours", "peer", "idle")})
        idle, update = median(runs.pop("idle"), "steps_per_s"), update_rate(workload, 3 * bench.scale)
        share = median(runs["ours"], "steps_per_s") * (1 / idle + 1 / update)
        ratios = f"{ratio(runs['ours'], runs['peer']):.1f}" if bench.peer else ""
        limits = f"{idle:,.0f}", f"{update:,.0f}", f"{share:.0%}"
        rates.append([f"`{name}`", workload.example, medians(runs.values(), "steps_per_s", ",.0f"), ratios, *limits])
        later = [each[1:] or each for each in runs.values()]  # Our first run compiles, and the others need not.
        starts = f"{runs['ours'][0]['first_action_s']:.1f}", medians(later, "first_action_s", ".1f")
        totals = medians(runs.values(), "wall_s", ".0f"), medians(runs.values(), "peak_mb", ".0f")
        costs.append([f"`{name}`", judged_returns(list(runs.values())), *totals, *starts])
    heads = "Shaped like", "Steps per second", "Ratio", "Idle trainer", "Update alone", "Share of the limit"
    more = "Return", "Wall seconds", "Peak MB", "Seconds to the first action: our first run", "Later runs"
    return f"{table(['Workload', *heads], rates)}\n\n{table(['Workload', *more], costs)}"


def players(bench: Bench) -> str:
    one, many = Trial("ball-ppo", pause=_PAUSE), Trial("ball-ppo", scale=3, players=_MANY, pause=_PAUSE)
    trials = {"1": one, f"{_MANY}": many, f"{_MANY}, `threaded`": many._replace(threaded=True)}
    runs = bench.side_by_side({name: ("ours", trial) for name, trial in trials.items()})
    rows = [
        [name, medians([each], "steps_per_s", ",.0f"), f"{ratio(each, runs['1']):.1f}"] for name, each in runs.items()
    ]
    return table(["Players", "Steps per second", "Ratio"], rows)


def threaded(bench: Bench) -> str:
    rows = []
    for name in HEAVY:
        trials = {str(flag): ("ours", Trial(name, pause=_PAUSE, threaded=flag)) for flag in (False, True)}
        plain, overlapped = both = list(bench.side_by_side(trials).values())
        share = statistics.median(shares.learning for run in plain if (shares := shares_between({}, run["seconds"])))
        rates = medians(both, "steps_per_s", ",.0f"), f"{ratio(overlapped, plain):.2f}"
        rows.append([f"`{name}`", f"{share:.0%}", *rates, judged_returns([overlapped, plain])])
    heads = "Learning's share", "Steps per second: without; with", "Ratio", "Return: with; without"
    return table(["Workload", *heads], rows)


def curves(bench: Bench) -> str:
    """The quizzes' runs are those of `speed`."""
    runs = {
        name: bench.side_by_side({who: (who, Trial(name)) for who in ("ours", "peer")}) for name in SPEED | LEARNING
    }
    runs["hopper-ppo"] |= bench.side_by_side({"threaded": ("ours", Trial("hopper-ppo", threaded=True))})
    _plot(runs, bench.output / "curves.png")
    rows = [
        [f"`{name}`", _NAMES[who], ", ".join(f"{run['return']:,.0f}" for run in each), mean_returns([each], ",.0f")]
        for name in LEARNING
        for who, each in runs[name].items()
    ]
    return "![Learning curves](curves.png)\n\n" + table(["Workload", "Trainer", "Return, by seed", "Mean"], rows)


def _plot(results: dict[str, dict[str, Runs]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((11, 8), layout="constrained")
    for axis, (name, contenders) in zip(figure.subplots(3, 3).flat, results.items(), strict=True):
        for colour, (who, runs) in enumerate(contenders.items()):
            for seed, run in enumerate(runs):
                steps, returns = np.transpose(run["curve"])
                axis.plot(steps / 1000, returns, f"C{colour}", linewidth=1, label=None if seed else _NAMES[who])
        axis.set(title=name, xlabel="Thousands of steps", ylabel="Return")
    figure.axes[-2].legend()
    figure.savefig(path, dpi=80)
