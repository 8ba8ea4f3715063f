"""What a task's behaviors are, and whether a run on them can be compiled whole."""

from jaxagents.config.settings import RunSettings
from jaxagents.drivers.device.program import DeviceProgram, teams_by_behavior
from jaxagents.env.source import split_team
from jaxagents.env.task import Scene
from jaxagents.log import logger, silenced
from jaxagents.selfplay.league import warn_of_shared_policy
from jaxagents.specs import BehaviorSpec
from jaxagents.training.assemble import assemble
from jaxagents.training.auto.choice import choose
from jaxagents.training.auto.rules import Population

_FEWEST_USUAL_STEPS = 8  # With fewer steps of each agent in a buffer, the user is warned.
_NOTABLY_LARGER = 1.5


def scene_specs(scene: Scene) -> dict[str, BehaviorSpec]:
    """Returns the spec of each behavior, by its name without a team."""
    return {name: scene.task.behaviors[teams[0]] for name, teams in teams_by_behavior(scene).items()}


def scene_populations(scene: Scene) -> dict[str, Population]:
    all_ids = {split_team(team)[1] for team in scene.task.behaviors}
    return {
        name: Population(sum(map(scene.agents, teams)), scene.task.grouped, len(teams), len(all_ids) > len(teams))
        for name, teams in teams_by_behavior(scene).items()
    }


def obstacle_to_device(scene: Scene, settings: RunSettings) -> str | None:
    """Returns what this driver cannot do, if the run needs any of it."""
    if settings.scale_settings.coordinator or settings.scale_settings.distributed:
        return "several processes"
    populations = scene_populations(scene)
    for name, teams in teams_by_behavior(scene).items():
        if len({scene.task.behaviors[team] for team in teams}) > 1:
            return "teams of one behavior that have different specs"
        if not (entry := settings.behaviors.get(name, settings.default_settings)):
            continue  # Admitting the behavior will say what is wrong.
        spec = scene.task.behaviors[teams[0]]
        with silenced():  # Admitting the behavior will say what is odd.
            entry = choose(name, entry, spec, populations[name], settings).settings
        algorithm, _, schedule = assemble(name, spec, entry)
        sizes = set(map(scene.agents if entry.self_play else scene.group_size, teams))
        if len(sizes) > 1 and (entry.self_play or algorithm.batch_needs.mates):
            return "teams of different sizes"
        if schedule.save_replay_buffer and (schedule.sequence_length > 1 or entry.network_settings.memory):
            return "save_replay_buffer and memory or sequences"
        if schedule.save_replay_buffer and algorithm.batch_needs.mates:
            return "save_replay_buffer and mates"
    return None


def remark_on_rollouts(program: DeviceProgram) -> None:
    for behavior in program.behaviors:
        name = behavior.name
        schedule = behavior.schedule
        if len(behavior.teams) > 1 and not behavior.self_play:
            warn_of_shared_policy(name)
        if name in program.idle or not behavior.algorithm.on_policy:
            continue
        if program.length < min(_FEWEST_USUAL_STEPS, schedule.time_horizon):
            logger.warning(
                f"With {behavior.agents} agents, a buffer of {name} holds only {program.length} steps of each, so "
                f"rewards reach earlier actions slowly. Raise buffer_size to "
                f"{4 * _FEWEST_USUAL_STEPS * behavior.agents}, or use fewer areas."
            )
        elif len(program.behaviors) > 1 and program.rows[name] > _NOTABLY_LARGER * schedule.buffer_size:
            logger.info(
                f"All behaviors of a compiled task learn at the same moments, so {name} has buffers of "
                f"{program.rows[name]:,} steps, and not {schedule.buffer_size:,}."
            )
