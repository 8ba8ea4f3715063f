"""Rules about what the scene pays."""

from collections.abc import Iterator

from jaxagents.findings.case import FEWEST_STEPS, PATIENT_STEPS, PERIODS, UNFOUND_REWARD, Case
from jaxagents.findings.finding import Finding, warning_if
from jaxagents.wording import counted, number

_ENOUGH_STEPS = 100_000  # After so many, it no longer matters how few episodes they held.
_FEWEST_EPISODES = 30
_LARGE_REWARD = 25.0
_LARGE_VALUE = 500.0  # Of a discounted return.
_SMALL_REWARD = 0.002
_SMALL_RETURN = 0.02


def reward_findings(case: Case) -> Iterator[Finding]:
    evidence = case.evidence
    if "extrinsic" not in case.settings.reward_signals or evidence.rewards.count < FEWEST_STEPS:
        return
    if not evidence.rewards.peak and not evidence.returns.peak:
        yield from _no_reward(case)
    elif evidence.returns.is_flat:
        yield from _constant(case)
    yield from _scale(case)
    yield from _ending_pays(case)


def _no_reward(case: Case) -> Iterator[Finding]:
    if case.training and case.steps < PATIENT_STEPS:
        return
    episodes = case.evidence.returns.count
    has_waited = episodes >= _FEWEST_EPISODES or case.steps >= _ENOUGH_STEPS or case.over
    caveat = "" if case.training else " So short a look at random play cannot tell that from a reward that is rare."
    yield case.finding(
        "no-reward",
        warning_if(case.training and has_waited and not case.has_other_teachers),
        f"No reward has come in {case.steps:,} steps and {counted(episodes, 'episode')}.{caveat} {UNFOUND_REWARD}",
        evidence={"steps": case.steps, "episodes": episodes},
    )


def _constant(case: Case) -> Iterator[Finding]:
    returns = case.evidence.returns
    lengths = case.evidence.lengths
    may_have_mastered_it = not case.untrained and returns.mean >= 0
    if returns.count < _FEWEST_EPISODES or may_have_mastered_it or (case.training and case.steps < PATIENT_STEPS):
        return
    if lengths.is_flat:
        took = f"after {counted(int(lengths.highest), 'decision')}"
    else:
        took = f"whether it took {counted(int(lengths.lowest), 'decision')} or {lengths.highest:,.0f}"
    if returns.mean > 0:
        fix = "Pay more for doing better, as with a small penalty for each step, and check that failing is possible."
    else:
        fix = UNFOUND_REWARD
    # Episodes that all run out of time look the same as a reward that is rare.
    could_be_rare = lengths.is_flat and not case.training
    # An agent that is only ever punished learns to put that off, so its open episodes may never end.
    only_ever_failed = case.over and not case.first_step and returns.mean < 0
    has_seen_enough = only_ever_failed or case.evidence.episodes_are_typical(case.step)
    certain = has_seen_enough and not (could_be_rare or case.has_other_teachers)
    yield case.finding(
        "reward-constant",
        warning_if(certain),
        f"Each of {returns.count:,} episodes has had a return of {number(returns.mean)}, {took}. So the returns show "
        f"no difference between good play and bad. {fix}",
        evidence={"episodes": returns.count, "return": returns.mean},
    )


def _scale(case: Case) -> Iterator[Finding]:
    settings = case.settings
    scales_itself = getattr(settings.hyperparameters, "scale_returns", False)
    strength = abs(settings.reward_signals["extrinsic"].strength)
    if settings.trainer_type not in ("ppo", "poca", "sac") or scales_itself or not strength:
        return
    evidence = case.evidence
    repeated = float(evidence.largest_rewards[0])  # One freak reward is not the scene's scale.
    largest = evidence.rewards.peak
    returns = evidence.returns
    horizon = 1 / max(1 - settings.reward_signals["extrinsic"].gamma, 1e-6)
    value = min(returns.peak, abs(evidence.rewards.mean) * horizon)
    too_large = strength * repeated >= _LARGE_REWARD or strength * value >= _LARGE_VALUE
    judged = returns.count >= _FEWEST_EPISODES and not returns.is_flat and not case.has_other_teachers
    too_small = judged and 0 < strength * largest < _SMALL_REWARD and strength * returns.peak < _SMALL_RETURN
    if not (too_large or too_small):
        return
    reach = f"Single rewards reach {'' if too_large else 'only '}±{number(largest)}"
    if returns.count:
        reach += f", and returns lie from {number(returns.lowest)} to {number(returns.highest)}"
    if strength != 1:
        reach += f", before a strength of {number(strength)}"
    automatic = "trainer_type: auto" if settings.trainer_type == "sac" else "scale_returns: true"
    yield case.finding(
        "reward-scale",
        "warning",
        f"{reach}. The critic of {settings.trainer_type} learns best from rewards of up to ±1. Rescale them in "
        f"AddReward, or set 'strength: {1 / largest:.1g}' under reward_signals.extrinsic, or use '{automatic}'.",
        evidence={"largest_reward": largest, "largest_return": returns.peak, "strength": strength},
    )


def _ending_pays(case: Case) -> Iterator[Finding]:
    """A race to a goal also gets shorter as its return rises. So this needs the ending itself to be unpaid."""
    evidence = case.evidence
    start, first, latest = evidence.start, evidence.first_stretch, evidence.latest_stretch
    periods = evidence.history.periods(PERIODS)
    if not (case.training and start and first and latest and len(periods) > 2) or case.competes:
        return
    now = periods[-1]
    is_learning_to_end = now.length < 0.6 * start.length and now.beats(start) and latest.endings >= 10
    unpaid = now.mean < 0 and latest.step_reward < 0 and latest.paid_endings <= 0.02 * latest.endings
    # Living on for as long as at the start must cost more than the ending does.
    saving = -latest.step_reward * (start.length - now.length)
    if not (is_learning_to_end and unpaid and saving >= 0.5 * (now.mean - start.mean)):
        return
    is_punished = latest.ending_reward < 2 * latest.step_reward
    gave_up = first.paid_endings > 0.05 * first.endings
    caveat = "" if is_punished or gave_up else " If that ending is the goal, all is well."
    yield case.finding(
        "ending-pays",
        warning_if(is_punished or gave_up),
        f"Episodes have shrunk from {start.length:,.0f} decisions to {now.length:,.0f} while the return rose from "
        f"{number(start.mean)} to {number(now.mean)}. Each step brings {number(latest.step_reward)} and ending brings "
        f"{number(latest.ending_reward)}, so the agent is learning to end its episode at once.{caveat} Make the "
        "penalty for failing larger than all step penalties together, for example with -1 for failing and "
        "-1f / MaxStep for each step.",
        evidence={
            "first_length": start.length,
            "length": now.length,
            "step_reward": latest.step_reward,
            "ending_reward": latest.ending_reward,
        },
    )
