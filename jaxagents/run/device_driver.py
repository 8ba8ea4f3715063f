"""Training on a JAX task: one compiled call for each rollout, and the host only keeps the books."""

import jax
import numpy as np

from jaxagents.config.settings import RunSettings
from jaxagents.env.builtin.task import Scene
from jaxagents.env.source import explain_non_finite, split_team
from jaxagents.errors import UnityObservationException
from jaxagents.log import logger, worth_repeating
from jaxagents.run import registry, statistics
from jaxagents.run.best import Moment
from jaxagents.run.collector import Episodes
from jaxagents.run.compiled import call, call_donating
from jaxagents.run.device_programs import program_for
from jaxagents.run.device_rollout import DeviceProgram, Play, Trace
from jaxagents.run.learner import Learner
from jaxagents.run.off_policy import warn_of_lost_replay
from jaxagents.run.session import Session

_FEWEST_USUAL_STEPS, _MOST_DROPPED = 8, 10


def obstacle_to_device(scene: Scene, settings: RunSettings) -> str | None:
    """What this driver cannot do, if the run needs any of it."""
    names = [split_team(name)[0] for name in scene.task.behaviors]
    if len(names) > 1 or scene.task.grouped:
        return "teams or groups"
    if not (entry := settings.behaviors.get(names[0], settings.default_settings)):
        return None  # Admitting says what is wrong.
    needs = {
        "several processes": settings.scale_settings.coordinator or settings.scale_settings.distributed,
        "POCA": registry.TRAINERS[entry.trainer_type].sees_mates,
        "self_play": entry.self_play,
        "save_replay_buffer": getattr(entry.hyperparameters, "save_replay_buffer", False),
    }
    return next((what for what, needed in needs.items() if needed), None)


def drive_on_device(session: Session, scene: Scene) -> None:
    ((name, spec),) = scene.task.behaviors.items()
    (learner,) = session.admit({split_team(name)[0]: spec}, {split_team(name)[0]: scene.agents(name)}, on_device=True)
    program = program_for(scene, learner.algorithm, learner.pace, learner.settings.max_steps, learner.spread)
    if learner.training:
        warn_of_short_rollouts(learner.name, program)
        if learner.step and not learner.algorithm.on_policy:
            warn_of_lost_replay(learner.name)
    samplers = scene.samplers(session.curriculum.describe())
    play = call(program, "start" if learner.training else "reset", learner.key("play"), samplers)
    dropped = in_a_row = 0
    while session.running():
        with session.timers("device"):
            acting, (play, trace) = learner.now, _advance(learner, program, play)
        in_a_row = 0 if trace.finite.all() else in_a_row + 1
        if in_a_row:
            index, agent = np.argwhere(~trace.finite)[0]
            fault, dropped = explain_non_finite(learner.name, spec, agent, index), dropped + 1
            if in_a_row == _MOST_DROPPED:
                raise UnityObservationException(f"{fault} This has spoiled {in_a_row} rollouts, so the run stops.")
            if worth_repeating(dropped):
                logger.warning(f"{fault} The rollout is dropped ({dropped} so far), and the task is reset.")
            play = _reset(program, play)
            continue
        _record(learner, trace, acting)
        if change := session.curriculum.advance():
            samplers = scene.samplers(session.curriculum.describe())
            play = play._replace(scene=play.scene._replace(samplers=samplers))
            play = _reset(program, play) if change.reset else play
        learner.save_if_due()


def _reset(program: DeviceProgram, play: Play) -> Play:
    return call(program, "reset", play.key, play.scene.samplers)._replace(replay=play.replay)


def warn_of_short_rollouts(name: str, program: DeviceProgram) -> None:
    length, agents = program.shape
    if program.algorithm.on_policy and length < min(_FEWEST_USUAL_STEPS, program.pace.time_horizon):
        logger.warning(
            f"With {agents} agents, a buffer of {name} holds only {length} steps of each, so rewards reach "
            f"earlier actions slowly. Raise buffer_size to {4 * _FEWEST_USUAL_STEPS * agents}, or use fewer areas."
        )


def _advance(learner: Learner, program: DeviceProgram, play: Play) -> tuple[Play, Trace]:
    state, spread = learner.spread.replicate(learner.state), learner.spread
    if not learner.training:
        play, (_, trace) = call(program, "rollout", state.policy, play)
        return play, jax.device_get(trace)
    given = learner.coefficients(steps_ahead=program.rows), learner.demonstrations
    state, play, *results = call_donating(program, "iterate", state, play, *given)
    trace, metrics = jax.device_get(results)
    if trace.finite.all() and learner.step + int(trace.valid.sum()) <= learner.settings.max_steps:  # As on the host.
        learner.record_update(spread.local(state), metrics if trace.gradient_steps else {}, int(trace.gradient_steps))
    return play, trace


def _record(learner: Learner, trace: Trace, acting: Moment) -> None:
    """Counts a rollout in stretches that end where a summary is due, so that each shows its own episodes."""
    steps = learner.step + np.cumsum(trace.valid.sum(axis=1), dtype=np.int64)
    summaries = np.diff(steps // learner.settings.summary_freq, prepend=learner.step // learner.settings.summary_freq)
    start = 0
    for end in sorted({*(np.flatnonzero(summaries) + 1).tolist(), len(steps)}):
        stretch = slice(start, start := end)
        learner.record_episodes(Episodes(*(total[stretch][trace.ended[stretch]] for total in trace.totals)), by=acting)
        learner.statistics.add(statistics.ENTROPY, trace.entropy[stretch][trace.valid[stretch]])
        if trace.paid is not None and (valid := trace.valid[stretch]).any():
            columns = trace.paid, trace.totals.length == 1, trace.ended
            learner.record_rewards(np.nonzero(valid)[1], *(np.asarray(column)[stretch][valid] for column in columns))
        learner.statistics.hear(learner.statistics.unshared())
        learner.advance(int(steps[end - 1]) - learner.step)
