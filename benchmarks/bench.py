"""What the sections of the report share: the trainers, the seeds, and a file of every run."""

import json
import statistics
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.runs import IDLE, OURS, Trial, measure

Runs = list[dict[str, Any]]  # One for each seed.


class Bench(NamedTuple):
    output: Path
    peer: Path | None
    rejax: Path | None
    seeds: Sequence[int]
    scale: float

    def side_by_side(self, contenders: Mapping[str, tuple[str, Trial]]) -> dict[str, Runs]:
        """Each is `ours`, `peer` or `idle`, on a trial. They take turns seed by seed, since a machine's pace drifts."""
        results: dict[str, Runs] = {name: [] for name, (who, _) in contenders.items() if who != "peer" or self.peer}
        for seed in self.seeds:
            for name, runs in results.items():
                who, trial = contenders[name]
                runs.append(self._run(who, trial._replace(seed=seed, scale=trial.scale * self.scale)))
        return results

    def _run(self, who: str, trial: Trial) -> dict[str, Any]:
        path = self.output / "runs" / ("_".join([who, *map(str, trial)]) + ".json")
        if not path.exists():
            result = measure({"ours": OURS, "idle": IDLE, "peer": (str(self.peer),)}[who], trial)
            path.parent.mkdir(exist_ok=True)
            path.write_text(json.dumps(result), encoding="utf-8")
            print(f"{path.stem}: {result['steps_per_s']:,.0f} steps/s, return {result['return']:.2f}", flush=True)
        result = json.loads(path.read_bytes())
        if result["illegal_actions"]:
            raise SystemExit(f"{path} holds illegal actions, so its rate does not count.")
        return result


def median(runs: Runs, key: str) -> float:
    return statistics.median(run[key] for run in runs)


def ratio(first: Runs, second: Runs) -> float:
    """The median, over the seeds, of the ratio of their rates."""
    return statistics.median(a["steps_per_s"] / b["steps_per_s"] for a, b in zip(first, second, strict=True))


def table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """In Markdown."""
    lines = [f"| {' | '.join(row)} |" for row in (heads, *rows)]
    return "\n".join([lines[0], "|---" * len(heads) + "|", *lines[1:]])
