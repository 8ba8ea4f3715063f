"""What the sections of the report share: the trainers, the seeds, and a file of every run."""

import json
import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.runs import IDLE, OURS, Trial, measure
from benchmarks.workloads import HOPPERS, WORKLOADS
from jaxagents.runtime.atomic import write_atomically

Runs = list[dict[str, Any]]  # One for each seed.


class Bench(NamedTuple):
    output: Path
    peer: Path | None
    rejax: Path | None
    seeds: Sequence[int]
    scale: float
    sb3: Path | None = None

    def side_by_side(self, contenders: Mapping[str, tuple[str, Trial]]) -> dict[str, Runs]:
        """Each is `ours`, `peer` or `idle`, on a trial. They take turns seed by seed, since a machine's pace drifts."""
        results: dict[str, Runs] = {name: [] for name, (who, _) in contenders.items() if who != "peer" or self.peer}
        for seed in self.seeds:
            for name, runs in results.items():
                who, trial = contenders[name]
                runs.append(self._run(who, trial._replace(seed=seed, scale=trial.scale * self.scale)))
        return results

    def kept(self, name: str, run: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        """Returns the result of a run from its file, and first makes that if no earlier sitting has."""
        path = self.output / "runs" / f"{name}.json"
        if not path.exists():
            result = run()
            path.parent.mkdir(exist_ok=True)
            write_atomically(path, json.dumps(result).encode())
        result = json.loads(path.read_bytes())
        if result["illegal_actions"]:
            raise SystemExit(f"{path} holds illegal actions, so it does not count.")
        return result

    def _run(self, who: str, trial: Trial) -> dict[str, Any]:
        def run() -> dict[str, Any]:
            result = measure({"ours": OURS, "idle": IDLE, "peer": (str(self.peer),)}[who], trial)
            given = ", ".join(f"{key} {value}" for key, value in trial._asdict().items() if value)
            print(f"{who}, {given}: {result['steps_per_s']:,.0f} steps/s, return {result['return']:.2f}", flush=True)
            return result

        name = "_".join([who, *map(str, trial)])
        result = self.kept(name, run)
        if who == "ours" and result["gradient_steps"] < 0.95 * _fewest_gradient_steps(trial):
            raise SystemExit(f"{name} took fewer gradient steps than its config asks for, so its rate does not count.")
        return result


def _fewest_gradient_steps(trial: Trial) -> float:
    """The steps of the last buffer, and of the trajectories that close with the run, are never learnt from."""
    _, rules, settings = WORKLOADS[trial.workload]
    sizes, horizon = settings["hyperparameters"], settings["time_horizon"]
    last = trial.players * (rules.agents * min(horizon, rules.length) if rules else HOPPERS * horizon)
    steps = trial.scale * settings["max_steps"] - last
    if settings["trainer_type"] == "sac":
        return steps / sizes["steps_per_update"] - 128 * trial.threaded
    return (steps - sizes["buffer_size"]) / sizes["batch_size"] * sizes.get("num_epoch", 3)


def median(runs: Runs, key: str) -> float:
    return statistics.median(run[key] for run in runs)


def medians(contenders: Iterable[Runs], key: str, form: str) -> str:
    return "; ".join(format(median(runs, key), form) for runs in contenders)


def mean_returns(contenders: Iterable[Runs], form: str = ".2f") -> str:
    return "; ".join(format(statistics.mean(run["return"] for run in runs), form) for runs in contenders)


def judged_returns(contenders: Sequence[Runs], form: str = ".2f") -> str:
    """The first is as good as the second if its mean reaches that one's worst seed, or 95% of its mean."""
    if len(contenders) < 2:
        return mean_returns(contenders, form)
    ours, theirs = ([run["return"] for run in runs] for runs in contenders)
    bar = min(*theirs, statistics.mean(theirs) - 0.05 * abs(statistics.mean(theirs)))
    return f"{mean_returns(contenders, form)}: {'as good' if statistics.mean(ours) >= bar else '**worse**'}"


def ratio(first: Runs, second: Runs) -> float:
    """The median, over the seeds, of the ratio of their rates."""
    return statistics.median(a["steps_per_s"] / b["steps_per_s"] for a, b in zip(first, second, strict=True))


def table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """In Markdown."""
    lines = [f"| {' | '.join(row)} |" for row in (heads, *rows)]
    return "\n".join([lines[0], "|---" * len(heads) + "|", *lines[1:]])
