"""Rules about how episodes run, and about whether actions change them."""

from collections.abc import Iterator

from jaxagents.findings.case import PATIENT_STEPS, Case
from jaxagents.findings.dependence import CONCLUSIVE_STEPS
from jaxagents.findings.evidence import INSTANT
from jaxagents.findings.finding import Finding, warning_if
from jaxagents.wording import counted

_FEWEST_EPISODES = 100
_NEARLY_ALL = 0.95
# In decisions of each agent. Unity's own scenes have episodes of up to 1,000, and a Max Step of 5,000 is common.
_LONG = 400
_TOO_LONG = 5000


def episode_findings(case: Case) -> Iterator[Finding]:
    yield from _endless(case)
    yield from _instant(case)
    yield from _actions_no_effect(case)


def _endless(case: Case) -> Iterator[Finding]:
    decisions = case.steps // max(case.agents, 1)
    if case.evidence.returns.count or (case.training and (case.steps < PATIENT_STEPS or decisions < _LONG)):
        return
    certain = case.training and (decisions > _TOO_LONG or (case.over and not case.first_step))
    caveat = "" if certain else " They may only be long."
    yield case.finding(
        "episode-endless",
        warning_if(certain),
        f"No episode has ended in {case.steps:,} steps, which is {counted(decisions, 'decision')} for each agent."
        f"{caveat} Until one ends there is no return to show and no best model, and an agent that is stuck stays so. "
        "Set Max Step on the Agent, or call EndEpisode when it wins or loses.",
        evidence={"steps": case.steps, "decisions": decisions},
    )


def _instant(case: Case) -> Iterator[Finding]:
    episodes = case.evidence.returns.count
    instant = case.evidence.instant_returns
    if episodes < _FEWEST_EPISODES or instant.count < _NEARLY_ALL * episodes or not case.untrained:
        return
    # A scene that asks one question in each episode is sound, if the answer matters.
    may_be_a_quiz = not instant.is_flat and not (case.dependence and not case.dependence.found)
    caveat = " That is fine if each is meant to be one short question." if may_be_a_quiz else ""
    yield case.finding(
        "episode-instant",
        warning_if(not may_be_a_quiz),
        f"{instant.count:,} of {episodes:,} episodes have ended within {INSTANT} decisions.{caveat} Check that "
        "OnEpisodeBegin resets all that EndEpisode depends on, that the agent does not spawn inside a collider or "
        "below the floor, and that Max Step is many times the Decision Period.",
        evidence={"episodes": episodes, "instant_episodes": instant.count},
    )


def _actions_no_effect(case: Case) -> Iterator[Finding]:
    dependence = case.dependence
    if not dependence or dependence.found or (case.training and (case.steps < PATIENT_STEPS or case.has_improved)):
        return
    if case.evidence.sees_nothing:  # That has a finding of its own, and would hide most effects.
        return
    certain = dependence.steps >= CONCLUSIVE_STEPS
    caveat = ""
    if case.training and not certain:
        caveat = " So few could miss a faint effect: 'jaxagents check --env' plays more at random."
    yield case.finding(
        "actions-no-effect",
        warning_if(certain),
        f"In the first {dependence.steps:,} steps, neither the next observations nor the reward depended on the "
        f"action: the strongest link is {dependence.strongest:.1f} standard errors, and chance gives up to "
        f"{dependence.threshold:.1f}.{caveat} Check that OnActionReceived is overridden and reads "
        "the right part of its ActionBuffers, that the forces are strong enough to move the body, and that the agent "
        "observes what it moves.",
        evidence=dependence._asdict(),
    )
