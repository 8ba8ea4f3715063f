"""The steps and the time that `trainer_type: auto` needs to reach a goal, beside ML-Agents and without each part."""

import functools
import math
import statistics
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.bench import Bench, Runs, table
from benchmarks.public_tasks import PEERS, PUBLIC_TASKS
from benchmarks.runs import OURS, Trial, train
from jaxagents.config.yaml_file import dump_yaml

_PAUSE = 0.005
_CURVE_POINTS = 200
_WARM_UP_STEPS = 4000  # So many steps of a run fill the cache of compiled programs.


class Ablation(NamedTuple):
    """A setting that leaves one ingredient out, and the tasks on which it is tried."""

    key: str  # With dots between its levels.
    value: Any
    tasks: tuple[str, ...]

    @property
    def name(self) -> str:
        return self.key.rpartition(".")[2]

    @property
    def settings(self) -> dict[str, Any]:
        return functools.reduce(lambda inner, key: {key: inner}, reversed(self.key.split(".")), self.value)


_OF_NSAC = [
    Ablation("hyperparameters.n_step", 1, ("Hopper", "Breakout", "DoorKey")),
    Ablation("hyperparameters.recency", 0, ("Hopper", "Breakout")),
    Ablation("hyperparameters.tau", 0.005, ("Hopper", "Breakout")),
    Ablation("hyperparameters.advantage_learning", 0, ("Breakout", "Lander")),
    Ablation("network_settings.rms_norm", False, ("Hopper", "Breakout")),
    Ablation("network_settings.normalize", False, ("Hopper", "Breakout")),
]
_ON_POLICY = [
    Ablation("hyperparameters.scale_returns", False, ("Spread",)),
    Ablation("hyperparameters.target_kl", None, ("Spread", "GridWorld", "HopperPPO")),
    Ablation("hyperparameters.refresh_advantages", False, ("Spread",)),
    Ablation("reward_signals.extrinsic.gamma_schedule", "constant", ("Spread",)),
    Ablation("network_settings.rms_norm", False, ("Spread",)),
    Ablation("network_settings.normalize", False, ("GridWorld",)),
    Ablation("hyperparameters.shared_critic", False, ("GridWorld",)),
    Ablation("network_settings.goal_conditioning_type", "none", ("GridWorld",)),
]


def learning(bench: Bench) -> str:
    """ML-Agents plays each task once for as many steps as we do, and its time is scaled to the median that it needs."""
    ours = {}
    peers = {}
    rows = []
    for name, peer in PEERS.items():
        task = PUBLIC_TASKS[name]
        ours[name] = _timed_runs(bench, name)
        steps = statistics.median(run["steps"] for run in ours[name])
        seconds = statistics.median(run["seconds"] for run in ours[name])
        peer_seconds = math.inf
        if bench.peer:
            # Its rate must not fall to 0 within what is only the start of its run.
            hyperparameters = peer.settings["hyperparameters"] | {"learning_rate_schedule": "constant"}
            settings = {**peer.settings, "hyperparameters": hyperparameters, "max_steps": int(bench.scale * task.steps)}
            trial = Trial(name, bench.seeds[0], pause=_PAUSE)
            peers[name] = _run(bench, "ml-agents", (str(bench.peer),), settings, trial)
            peer_seconds = peers[name]["start_up_s"] + peer.steps / peers[name]["steps_per_s"]
        row = [
            name,
            f"{task.goal:g}",
            _steps_by_seed(ours[name]),
            _number(peer.steps / 1000),
            _ratio(peer.steps, steps),
        ]
        rows.append([*row, _number(seconds), _number(peer_seconds), _ratio(peer_seconds, seconds)])
    _plot(ours, peers, bench.output / "learning.png")
    heads = "Task", "Goal", "Thousands of steps", "ML-Agents", "Ratio", "Seconds", "ML-Agents", "Ratio"
    return "![Learning curves](learning.png)\n\n" + table(heads, rows)


def ablations(bench: Bench) -> str:
    """A seed repeats its steps however fast the player is, so the timed runs serve as the first row."""
    tables = []
    for group in (_OF_NSAC, _ON_POLICY):
        names = list(dict.fromkeys(name for ablation in group for name in ablation.tasks))
        rows = [["None", *(_steps_by_seed(_timed_runs(bench, name)) for name in names)]]
        for ablation in group:
            cells = {name: _steps_by_seed(_ablated_runs(bench, name, ablation)) for name in ablation.tasks}
            label = f"`{dump_yaml({ablation.name: ablation.value}).strip()}`"
            rows.append([label, *(cells.get(name, "") for name in names)])
        tables.append(table(["Change", *names], rows))
    return "\n\n".join(tables)


def _auto(bench: Bench, name: str) -> dict[str, Any]:
    task = PUBLIC_TASKS[name]
    return {"trainer_type": "auto", "max_steps": int(bench.scale * task.steps), **task.settings}


def _timed_runs(bench: Bench, name: str) -> Runs:
    settings = _auto(bench, name)
    warm_up = functools.cache(lambda: train(OURS, settings, Trial(name), f"--until-step={_WARM_UP_STEPS}"))
    trials = [Trial(name, seed, pause=_PAUSE) for seed in bench.seeds]
    return [_run(bench, "auto", OURS, settings, trial, first=warm_up) for trial in trials]


def _ablated_runs(bench: Bench, name: str, ablation: Ablation) -> Runs:
    """Only steps count here, so the player does not pause, and a run ends at the goal."""
    settings = _auto(bench, name)
    for section, changes in ablation.settings.items():
        settings[section] = settings.get(section, {}) | changes
    who = f"without-{ablation.name}"
    return [_run(bench, who, OURS, settings, Trial(name, seed), "--until-goal") for seed in bench.seeds]


def _steps_by_seed(runs: Runs) -> str:
    return ", ".join(_number(steps / 1000, 1) for steps in sorted(run["steps"] for run in runs))


def _run(
    bench: Bench,
    who: str,
    trainer: tuple[str, ...],
    settings: dict[str, Any],
    trial: Trial,
    *player_flags: str,
    first: Callable[[], object] | None = None,
) -> dict[str, Any]:
    """`first` is called before the run, unless an earlier sitting has its result."""

    def run() -> dict[str, Any]:
        if first:
            first()
        played = train(trainer, settings, trial, *player_flags)
        (record,) = played.records
        task = PUBLIC_TASKS[trial.workload]
        times, frames = np.transpose(record["times"])
        ends, returns = np.transpose(record["returns"])
        steps = task.steps_to_goal(ends, returns)
        half = len(times) // 2  # The short episodes at the start cost ML-Agents more for each step.
        shown = slice(None, None, max(1, len(ends) // _CURVE_POINTS))
        print(f"{who}, {trial.workload}, seed {trial.seed}: steps to the goal: {_number(steps)}", flush=True)
        return {
            "steps": steps,
            "seconds": np.interp(steps, frames, times) - played.started if math.isfinite(steps) else math.inf,
            "start_up_s": times[0] - played.started,
            "steps_per_s": (frames[-1] - frames[half]) / (times[-1] - times[half]),
            "curve": np.column_stack([ends, task.curve(ends, returns)])[shown].tolist(),
            "illegal_actions": record["illegal_actions"],
        }

    return bench.kept(f"{who}_{trial.workload}_{trial.seed}_{settings['max_steps']}", run)


def _number(value: float, decimals: int = 0) -> str:
    return f"{value:,.{decimals}f}" if math.isfinite(value) else "none"


def _ratio(theirs: float, ours: float) -> str:
    return f"{theirs / ours:.1f}" if math.isfinite(theirs) and math.isfinite(ours) else "none"


def _plot(ours: dict[str, Runs], peers: dict[str, dict[str, Any]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((11, 6), layout="constrained")
    for axis, (name, runs) in zip(figure.subplots(2, 3).flat, ours.items(), strict=True):
        _draw(axis, runs, "C0", "jaxagents, auto")
        _draw(axis, [peers[name]] if name in peers else [], "C1", "ML-Agents")
        axis.axhline(PUBLIC_TASKS[name].goal, color="grey", linestyle=":", label="Goal")
        axis.plot(PEERS[name].steps, PUBLIC_TASKS[name].goal, "C1*", markersize=12, label="ML-Agents reaches it")
        axis.set(title=name, xlabel="Steps", ylabel="Return", xscale="log", xlim=(1000, 400_000))
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=4)
    figure.savefig(path, dpi=80)


def _draw(axis: Any, runs: Sequence[dict[str, Any]], colour: str, label: str) -> None:
    for index, run in enumerate(runs):
        steps, returns = np.transpose(run["curve"])
        axis.plot(steps, returns, colour, linewidth=1, label=None if index else label)
