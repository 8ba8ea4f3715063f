"""The report's page, and the summary that a notebook shows. The templates escape every name."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jinja2
import numpy as np
from markupsafe import Markup

from jaxagents.metrics import statistics
from jaxagents.metrics.curves import STEP
from jaxagents.report import charts
from jaxagents.report.comparison import Group, differing_keys, ranked_groups, run_names
from jaxagents.report.stored_run import RETURN, StoredRun
from jaxagents.report.verdict import final_value, verdict_on
from jaxagents.results.study import Study, Trial
from jaxagents.version import __version__
from jaxagents.wording import number

_MOST_CHARTS = 36  # On the whole page, besides one of the return for each behavior.
_READINGS = {  # These come first, and say how to read them.
    statistics.ELO: "Skill against earlier versions of itself. It should rise.",
    statistics.LENGTH: "Decisions in an episode.",
    statistics.ENTROPY: "How randomly it acts. It should fall slowly.",
    "Policy/KL": "How far an update moves the policy. Up to 0.05 is usual.",
    "Policy/Clip Fraction": "The steps that epsilon holds back. Up to 0.3 is usual.",
    "Policy/Extrinsic Explained Variance": "How well the critic foresees returns. 1 is perfect.",
    "Losses/Gradient Norm": "Sudden peaks point to huge rewards or observations.",
}
_SHOWN_OTHERWISE = {STEP, RETURN, statistics.REWARD, "Policy/Extrinsic Reward", "Is Training"}


class Chart(NamedTuple):
    tag: str
    reading: str
    svg: Markup


class Section(NamedTuple):
    """All that the page says of one behavior."""

    behavior: str
    groups: list[Group]
    differing: list[str]
    has_self_play: bool
    main_chart: Markup | None
    charts: list[Chart]
    tags_left_out: list[str]


def render_page(runs: Sequence[StoredRun]) -> str:
    behaviors = list(dict.fromkeys(behavior for run in runs for behavior in run.curves))
    sections = [_section(runs, behavior, _MOST_CHARTS // len(behaviors)) for behavior in behaviors]
    return _templates().get_template("page.html").render(runs=runs, names=run_names(runs), sections=sections)


def render_summary(run: StoredRun) -> str:
    sections = [_section([run], behavior, most_charts=0) for behavior in run.curves]
    return _templates().get_template("summary.html").render(run=run, sections=sections)


def render_study(name: str, study: Study) -> str:
    trials = sorted(study.trials, key=lambda each: (each.score is None, -(each.score or 0)))
    curves = [_curve_of_trial(each) for each in trials]
    keys = list(dict.fromkeys(key for each in trials for key in each.settings))
    chart = charts.draw(curves, wide=True) if any(curves) else None
    return (
        _templates().get_template("study.html").render(title=name, study=study, trials=trials, keys=keys, chart=chart)
    )


def _curve_of_trial(trial: Trial) -> charts.Curve | None:
    steps, scores = np.array(trial.curve, float).reshape(-1, 2).T
    return charts.curve_of([{STEP: steps, RETURN: scores}], RETURN)


def _section(runs: Sequence[StoredRun], behavior: str, most_charts: int) -> Section:
    groups = ranked_groups(runs, behavior)
    tables = [[run.curves[behavior] for run in group.runs] for group in groups]
    present = {tag for group in tables for table in group for tag in table}
    # The scene's own statistics are under no common heading, and matter more than the trainer's.
    others = sorted(present - _SHOWN_OTHERWISE - set(_READINGS), key=lambda tag: (tag.startswith(("Pol", "Loss")), tag))
    tags = [tag for tag in (*_READINGS, *others) if tag in present and not tag.startswith("Performance/")]

    def drawn(tag: str, *, wide: bool = False) -> Markup | None:
        curves = [charts.curve_of(group, tag) for group in tables]
        return charts.draw(curves, wide=wide) if any(curves) else None

    return Section(
        behavior=behavior,
        groups=groups,
        differing=differing_keys(groups),
        has_self_play=statistics.ELO in present,
        main_chart=drawn(RETURN, wide=True),
        charts=[Chart(tag, _READINGS.get(tag, ""), svg) for tag in tags[:most_charts] if (svg := drawn(tag))],
        tags_left_out=tags[most_charts:],
    )


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


@functools.cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("jaxagents.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(number=number, whole="{:,}".format, percent="{:.0%}".format, duration=_duration)
    templates.filters["verdict_on"] = verdict_on
    templates.globals.update(
        verdict_on=verdict_on, final_value=final_value, colour_of=charts.colour_of, version=__version__
    )
    return templates
