"""Rules about the course of training."""

from collections.abc import Iterator

from jaxagents.algos.proximal import CLIP_FRACTION, KL, explained_variance_tag
from jaxagents.findings.case import PERIODS, UNFOUND_REWARD, Case
from jaxagents.findings.finding import Finding, warning_if
from jaxagents.findings.progress import Period
from jaxagents.wording import number

_LARGE_KL = 0.5  # Sound runs with discrete actions reach 0.2.
_MOSTLY_CLIPPED = 0.5
_FEWEST_UPDATES = 20
_FEWEST_PERIODS = 6
_BLIND = 0.05  # The share of the returns' variance that the critic explains.
_DISCRETE_COLLAPSE = 0.03  # The share of the first entropy that is left.
_CONTINUOUS_COLLAPSE = 2.3  # A fall by so much means a tenth of the first deviation.
_STEPS_TO_LEARN = 100_000  # No sooner is a run expected to have improved.
_STEPS_OF_A_SHORT_RUN = 20_000  # The same, for a run that has ended.
_SLOW_RATE = 3e-5  # With a lower learning_rate, even a critic that sees all may not have learnt it yet.
_LOST_SHARE = 0.7  # Of what had been gained since the start.


def learning_findings(case: Case, *, explained: bool) -> Iterator[Finding]:
    """`explained` says whether a warning already tells why nothing is being learnt."""
    if not case.training:
        return
    causes = [*_update_too_large(case)]
    start = case.evidence.start
    periods = case.evidence.history.periods(PERIODS)
    if not start or len(periods) < _FEWEST_PERIODS or case.competes:
        yield from causes
        return
    stuck = case.untrained and not any(period.beats(start, errors=2) for period in periods[-2:])
    if stuck:
        causes += _entropy_collapsed(case, start, periods[-1])
    if stuck and not (explained or causes or case.has_improved or _learns_slowly(case)):
        causes += _critic_blind(case)
    yield from causes
    if collapse := [*_collapse(case, start, periods)]:
        yield from collapse
    elif not (explained or causes):
        yield from _plateau(case, start, periods, stuck=stuck)


def _update_too_large(case: Case) -> Iterator[Finding]:
    kl = case.evidence.recent(KL)
    clipped = case.evidence.recent(CLIP_FRACTION)
    if kl is None or clipped is None or (kl < _LARGE_KL and clipped < _MOSTLY_CLIPPED):
        return
    rate = case.settings.hyperparameters.learning_rate
    yield case.finding(
        "update-too-large",
        "warning",
        f"Each update moves the policy by a KL of {number(kl)}, where 0.01 to 0.05 is usual, and {clipped:.0%} of its "
        f"steps hit the limit that epsilon sets. So each undoes what the last one learnt. Lower learning_rate from "
        f"{rate:g} to {min(rate / 3, 1e-3):.1g}, lower num_epoch, or set 'target_kl: 0.03'.",
        evidence={"kl": kl, "clip_fraction": clipped},
    )


def _entropy_collapsed(case: Case, start: Period, now: Period) -> Iterator[Finding]:
    first, latest = case.evidence.first_stretch, case.evidence.latest_stretch
    if not (first and latest) or case.settings.trainer_type not in ("ppo", "poca"):  # The others choose their entropy.
        return
    if case.evidence.spec.action_spec.continuous_size:
        collapsed = latest.entropy < min(first.entropy, 1.42) - _CONTINUOUS_COLLAPSE
    else:
        collapsed = latest.entropy < _DISCRETE_COLLAPSE * first.entropy
    if collapsed:
        yield case.finding(
            "entropy-collapsed",
            "warning",
            f"The entropy has fallen from {number(first.entropy)} to {number(latest.entropy)}, so the agent has "
            f"stopped trying other actions. But its return is {number(now.mean)}, and it began at "
            f"{number(start.mean)}. Raise beta tenfold or lower learning_rate, and start a new run. Look also for a "
            "penalty that makes doing nothing the safest choice.",
            evidence={"first_entropy": first.entropy, "entropy": latest.entropy, "return": now.mean},
        )


def _critic_blind(case: Case) -> Iterator[Finding]:
    evidence = case.evidence
    share = evidence.recent(explained_variance_tag("extrinsic"))
    if share is None or share > _BLIND or evidence.returns.is_flat or not _has_had_time(case):
        return
    yield case.finding(
        "critic-blind",
        warning_if(not case.has_other_teachers and case.steps >= _STEPS_TO_LEARN),
        f"After {evidence.updates:,} updates the critic explains {max(share, 0):.0%} of the differences between "
        "returns, and they have not risen. So the observations do not show what the rewards depend on. Observe that, "
        "such as the direction to the target. If it was visible only earlier, add Stacked Vectors or 'memory'.",
        evidence={"explained_variance": share, "updates": evidence.updates},
    )


def _collapse(case: Case, start: Period, periods: list[Period]) -> Iterator[Finding]:
    best = max(periods, key=lambda period: period.mean)
    now = max(periods[-2:], key=lambda period: period.mean)
    gain = best.mean - start.mean
    # Next to the spread of single episodes, a small gain and its loss may both be drift.
    had_learnt = best.beats(start) and gain > start.variance**0.5
    if had_learnt and best.beats(now) and best.mean - now.mean > _LOST_SHARE * gain:
        yield case.finding(
            "collapse",
            "warning",
            f"The return rose from {number(start.mean)} to {number(best.mean)} by step {best.step:,}, and has since "
            f"fallen back to {number(now.mean)}. Use best.onnx rather than the latest model. To train on, name "
            "best.safetensors in the init_path of a new run, with a third of the learning_rate. Look also for "
            "something in the scene that wears out or piles up over time.",
            evidence={"first_return": start.mean, "best_return": best.mean, "return": now.mean},
        )


def _plateau(case: Case, start: Period, periods: list[Period], *, stuck: bool) -> Iterator[Finding]:
    if not _has_had_time(case):
        return
    now = periods[-1]
    evidence = {"first_return": start.mean, "return": now.mean}
    if stuck and not case.has_improved:
        steps = now.step - case.evidence.history.first_step
        rate = case.settings.hyperparameters.learning_rate
        slow = f"The learning_rate of {rate:g} may be why, so first try 3e-4. " if _learns_slowly(case) else ""
        yield case.finding(
            "plateau",
            warning_if(not case.has_other_teachers and steps >= _STEPS_TO_LEARN),
            f"The return began at {number(start.mean)}, and after {steps:,} steps it is {number(now.mean)}. "
            f"{slow}{UNFOUND_REWARD}",
            evidence=evidence,
        )
        return
    middle = periods[len(periods) // 2 - 1]
    later = periods[len(periods) // 2 :]
    gain = middle.mean - start.mean
    if not case.over and middle.beats(start) and all(abs(each.mean - middle.mean) < 0.05 * gain for each in later):
        yield case.finding(
            "plateau",
            "note",
            f"The return has stayed near {number(now.mean)} since step {middle.step:,}. If the agent plays well, stop "
            "with Ctrl-C, since more steps will add little. If not, watch what it has settled for, and change the "
            "rewards so that this no longer pays.",
            evidence=evidence,
        )


def _learns_slowly(case: Case) -> bool:
    return case.settings.hyperparameters.learning_rate < _SLOW_RATE


def _has_had_time(case: Case) -> bool:
    needed = _STEPS_OF_A_SHORT_RUN if case.over else max(_STEPS_TO_LEARN, min(case.settings.max_steps // 4, 1_000_000))
    steps = case.evidence.history.whole().step - case.evidence.history.first_step
    return case.evidence.updates >= _FEWEST_UPDATES and steps >= needed
