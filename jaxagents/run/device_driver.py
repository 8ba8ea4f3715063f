"""Training on a JAX task: one compiled call for each buffer, and the host only keeps the books."""

import jax
import numpy as np

from jaxagents.config.settings import RunSettings
from jaxagents.env.builtin.task import Scene
from jaxagents.env.source import split_team
from jaxagents.run import statistics
from jaxagents.run.collector import Episodes
from jaxagents.run.compiled import call
from jaxagents.run.device_program import DeviceProgram, Trace
from jaxagents.run.learner import Learner
from jaxagents.run.session import Session


def fits_device(scene: Scene, settings: RunSettings) -> bool:
    """Whether this driver can train the scene: it takes PPO, for one team of agents without groups or self-play."""
    names = [split_team(name)[0] for name in scene.task.behaviors]
    entry = settings.behaviors.get(names[0], settings.default_settings)
    plain = not entry or (entry.trainer_type == "ppo" and not entry.self_play)  # Admitting says what else is wrong.
    return plain and len(names) == 1 and not scene.task.grouped


def drive_on_device(session: Session, scene: Scene) -> None:
    ((name, spec),) = scene.task.behaviors.items()
    (learner,) = session.admit({split_team(name)[0]: spec}, {split_team(name)[0]: scene.agents(name)})
    program = DeviceProgram(scene, learner.algorithm, learner.pace)
    play = call(program, "reset", learner.key("play"), scene.samplers(session.curriculum.describe()))
    while session.running():
        with session.timers("device"):
            if learner.training:
                given = learner.coefficients(steps_ahead=program.rows), learner.demonstrations
                state, play, trace, metrics = call(program, "iterate", learner.state, play, *given)
                if learner.step + int(trace.valid.sum()) <= learner.settings.max_steps:  # As on the host.
                    learner.record_update(state, metrics, program.gradient_steps)
            else:
                play, (_, trace) = call(program, "rollout", learner.state.policy, play)
            trace = jax.device_get(trace)
        _record(learner, trace)
        if change := session.curriculum.advance():
            samplers = scene.samplers(session.curriculum.describe())
            play = play._replace(scene=play.scene._replace(samplers=samplers))
            play = call(program, "reset", play.key, samplers) if change.reset else play
        learner.save_if_due()


def _record(learner: Learner, trace: Trace) -> None:
    """Counts a rollout in stretches that end where a summary is due, so that each shows its own episodes."""
    steps = learner.step + np.cumsum(trace.valid.sum(axis=1), dtype=np.int64)
    summaries = np.diff(steps // learner.settings.summary_freq, prepend=learner.step // learner.settings.summary_freq)
    start = 0
    for end in sorted({*(np.flatnonzero(summaries) + 1).tolist(), len(steps)}):
        stretch = slice(start, start := end)
        learner.record_episodes(Episodes(*(total[stretch][trace.ended[stretch]] for total in trace.totals)))
        learner.statistics.add(statistics.ENTROPY, trace.entropy[stretch][trace.valid[stretch]])
        if trace.paid is not None and learner.algorithm.learned_signals and (valid := trace.valid[stretch]).any():
            columns = trace.paid, trace.totals.length == 1, trace.ended
            learner.record_rewards(np.nonzero(valid)[1], *(np.asarray(column)[stretch][valid] for column in columns))
        learner.advance(int(steps[end - 1]) - learner.step)
