"""One trial, as its own process sees it: training, and then a score on fresh episodes."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxagents.api.evaluation import evaluate
from jaxagents.api.matches import NO_WINNERS, compare
from jaxagents.api.training import learn
from jaxagents.config.flags import PLAYING_FLAGS
from jaxagents.config.load import load_settings
from jaxagents.errors import JaxAgentsError
from jaxagents.log import silenced
from jaxagents.metrics.statistics import GROUP_REWARD, REWARD, Summary
from jaxagents.results.folder import run_folder

PARTS = 20  # A trial reports after each twentieth of its steps.
_MEASURED_PARTS = 7, 13
_OTHER_EPISODES = 1_000_003  # It is added to the seed.


class Job(NamedTuple):
    """All of it is plain data, since it travels as JSON."""

    config: dict[str, Any]
    flags: dict[str, Any]
    behavior: str
    max_steps: int
    episodes: int  # With 0, the run is not scored.
    opponents: list[str]
    plugins: list[str]


def run_trial(job: Job, report: Callable[[int, float], None]) -> float | None:
    """Returns the score. On the way it reports parts of the run, with scores that compare between trials."""
    with silenced():
        settings = load_settings(job.config, job.flags)
    parameters = settings.environment_parameters or {}
    # Returns in training depend on the opponents and on the lessons, so then the latest checkpoint is measured.
    must_measure = bool(job.opponents) or any(len(each.curriculum) > 1 for each in parameters.values())
    unmeasured = list(_MEASURED_PARTS)

    def score(episodes: int) -> float:
        given = settings.env_settings.model_dump() | settings.engine_settings.model_dump()
        options = {key: given[key] for key in PLAYING_FLAGS if key != "base_port"}
        options["seed"] = (given["seed"] + _OTHER_EPISODES) % (1 << 31)
        if "base_port" in job.flags:  # The players that train may still hold theirs.
            options["base_port"] = given["base_port"] + given["num_envs"]
        options["behavior"] = job.behavior
        options["environment_parameters"] = {
            name: each.curriculum[-1].value.model_dump() for name, each in parameters.items()
        }
        folder = run_folder(settings.checkpoint_settings).path
        with silenced():
            if not job.opponents:
                return evaluate(folder, None, episodes, **options).mean
            matches = [compare(folder, opponent, None, episodes, **options) for opponent in job.opponents]
        if not all(match.has_winners for match in matches):
            raise JaxAgentsError(NO_WINNERS)
        return float(np.mean([match.score for match in matches]))

    def follow(summary: Summary) -> None:
        part = round(PARTS * summary.step / job.max_steps)
        if summary.behavior != job.behavior or part > PARTS or not job.episodes:
            return
        if must_measure and unmeasured and part >= unmeasured[0]:
            report(unmeasured.pop(0), score(max(job.episodes // 2, 2)))
        elif not must_measure and REWARD in summary.values:
            report(part, summary.values[REWARD] + summary.values.get(GROUP_REWARD, 0))

    run = learn(job.config, callbacks=[follow], **job.flags)
    if run.stop_reason not in ("max_steps", "target_return", "missing_behavior"):
        raise JaxAgentsError(f"It ended before max_steps, with the reason {run.stop_reason}.")
    if not job.episodes:
        return None
    if not math.isfinite(result := score(job.episodes)):
        raise JaxAgentsError("Its return is not a finite number.")
    return result
