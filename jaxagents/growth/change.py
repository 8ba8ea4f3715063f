"""What differs between an earlier actor and the present one, and what that means for its skill."""

from collections.abc import Iterator
from dataclasses import dataclass

from jaxagents.growth.sensors import SensorMatch, plain_name
from jaxagents.nets.actor import Actor
from jaxagents.nets.architecture import Architecture
from jaxagents.nets.body import Body
from jaxagents.specs import ObservationSpec, sensor_names
from jaxagents.wording import counted, listed


@dataclass(frozen=True)
class Change:
    """Its lists are sentences in the words of the scene and of the settings."""

    before: Actor
    now: Actor
    matches: list[SensorMatch | None]  # One for each present sensor.

    @property
    def same_sensors(self) -> bool:
        in_place = all(match and match.old == i and not match.changed for i, match in enumerate(self.matches))
        return in_place and len(self.matches) == len(self.before.spec.observation_specs)

    @property
    def changes_squashing(self) -> bool:
        both_continuous = self.before.spec.action_spec.continuous_size and self.now.spec.action_spec.continuous_size
        return bool(both_continuous) and self.before.squashed != self.now.squashed

    def bodies(self, *, of_critic: bool = False) -> tuple[Body, Body]:
        before, now = (
            Body(actor.spec.observation_specs, actor.architecture, of_critic=of_critic, parent=None)
            for actor in (self.before, self.now)
        )
        return before, now

    def additions(self) -> Iterator[str]:
        """Yields the changes that leave the old actions as they were."""
        kept = self._kept_sensors()
        for index in self.bodies()[1].read_sensors:
            name = sensor_names(self.now.spec)[index]
            if not (match := kept.get(index)):
                yield f"Sensor {name!r} is new, and is ignored at first."
                continue
            earlier = plain_name(self.before.spec.observation_specs[match.old])
            present = plain_name(self.now.spec.observation_specs[index])
            if earlier and present and earlier != present:
                yield f"Sensor {name!r} is taken for the earlier {earlier!r}, since it has that shape."
            if match.inserted:
                unit = "channel" if len(self.now.spec.observation_specs[index].shape) == 3 else "value"
                taken = "" if match.was_told else ", taken as appended. If not, set inserted_values"
                yield f"Sensor {name!r} has gained {_numbered(unit, match.inserted)}{taken}."
            if match.now.frames > match.before.frames:
                yield f"Sensor {name!r} stacks {match.now.frames} frames, and had {match.before.frames}."
        before, now = self.before.spec.action_spec, self.now.spec.action_spec
        if gained := list(range(before.continuous_size, now.continuous_size)):
            yield f"It has gained {_numbered('continuous action', gained)}, which it explores around 0."
        if gained := list(range(before.discrete_size, now.discrete_size)):
            yield f"It has gained {_numbered('branch', gained)}, where all choices are equally likely."
        for branch, (had, has) in enumerate(zip(before.discrete_branches, now.discrete_branches, strict=False)):
            if gained := list(range(had, has)):
                yield f"Branch {branch} has gained {_numbered('choice', gained)}, rated as the average of the old ones."
        old, new = self.before.architecture, self.now.architecture
        if old.widths != new.widths:
            yield f"Its layers have {listed(new.widths)} units, and had {listed(old.widths)}."
        if old.memory_size != new.memory_size:
            yield f"Its memory_size is {new.memory_size}, and was {old.memory_size}."

    def doubts(self) -> Iterator[str]:
        """Yields the changes after which it cannot act exactly as before."""
        yield from self._doubts_of_sensors()
        before, now = self.before.spec.action_spec, self.now.spec.action_spec
        if lost := list(range(now.continuous_size, before.continuous_size)):
            yield f"It has lost {_numbered('continuous action', lost)}, taken from the end."
        if lost := list(range(now.discrete_size, before.discrete_size)):
            yield f"It has lost {_numbered('branch', lost)}, taken from the end."
        for branch, (had, has) in enumerate(zip(before.discrete_branches, now.discrete_branches, strict=False)):
            if lost := list(range(has, had)):
                yield f"Branch {branch} has lost {_numbered('choice', lost)}, taken from the end."
        if self.changes_squashing:
            yield "The new trainer limits continuous actions in another way, so they are only close to what they were."
        old, new = self.before.architecture, self.now.architecture
        if new.own_parts and not (self.same_sensors and (old.widths, old.memory_size) == (new.widths, new.memory_size)):
            yield "A module of your own has other inputs or sizes, so it may not act exactly as it did."
        if any(has % had for had, has in self._normalised_widths()):
            yield "A normalised layer is wider. That is exact only if hidden_units is a multiple of what it was."

    def losses(self) -> Iterator[str]:
        """Yields the changes after which the old weights no longer make the old policy."""
        old, new = self.before.architecture, self.now.architecture
        old_body, new_body = self.bodies()
        kept = self._kept_sensors()
        sensors = [self.now.spec.observation_specs[index] for index in kept]
        before, now = _fixed_settings(old, sensors), _fixed_settings(new, sensors)
        for key in now:
            if before[key] != now[key]:
                yield f"The setting {key} was {str(before[key]).lower()} and is {str(now[key]).lower()}."
        if any(has < had for had, has in zip(old.widths, new.widths, strict=False)):
            yield f"The setting hidden_units was {listed(old.widths)} and is {listed(new.widths)}, which is narrower."
        if 0 < new.memory_size < old.memory_size:
            yield f"The setting memory_size was {old.memory_size} and is {new.memory_size}, which is smaller."
        if bool(old_body.goal_sensors) != bool(new_body.goal_sensors):
            fix = " To read a new goal as a plain sensor, set goal_conditioning_type: none."
            yield "A goal now steers the network." + fix if new_body.goal_sensors else "No goal steers it any longer."
        if bool(old.actor_body) != bool(new.actor_body):
            yield "Only one of the two networks has a body of your own."
        if not kept:
            yield "None of its sensors is left with the same name or shape."
        had, has = self.before.spec.action_spec, self.now.spec.action_spec
        if not (min(had.continuous_size, has.continuous_size) or min(had.discrete_size, has.discrete_size)):
            yield f"Its actions were ({had}) and are ({has})."

    def _kept_sensors(self) -> dict[int, SensorMatch]:
        """Returns the matches of the sensors that both actors read."""
        old, new = self.bodies()
        return {i: match for i in new.read_sensors if (match := self.matches[i]) and match.old in old.read_sensors}

    def _doubts_of_sensors(self) -> Iterator[str]:
        old, new = self.bodies()
        kept = self._kept_sensors()
        for index in sorted(set(old.read_sensors) - {match.old for match in kept.values()}):
            if all(shape := old.sensors[index].shape):
                yield f"It no longer reads sensor {sensor_names(self.before.spec)[index]!r}, of shape {shape}."
        names = sensor_names(self.now.spec)
        for index, match in kept.items():
            if other := match.other_reading:
                yield (
                    f"Sensor {names[index]!r} is taken to have had {match.before.frames} frames of "
                    f"{match.before.values} values, but may have had {other.frames} of {other.values}. Say which "
                    "values are new in inserted_values, where [] means none."
                )
            if match.removed:
                taken = "" if match.was_told else ", taken from the end. If not, set removed_values"
                yield f"Sensor {names[index]!r} has lost {_numbered('value', match.removed)}{taken}."
            if (lost := match.before.frames - match.now.frames) > 0:
                yield f"Sensor {names[index]!r} has lost {counted(lost, 'stacked frame')}."
            if match.inserted and not match.was_told and "RayPerception" in names[index]:
                yield f"Sensor {names[index]!r} casts rays, and new tags or rays move its old values."
            if match.old in old.goal_sensors and index not in new.goal_sensors:
                yield f"Sensor {names[index]!r} is no longer a goal."
        if old.entity_sensors and set(new.entity_sensors) - set(kept):
            yield "The entities of a new buffer sensor are pooled with the old ones."

    def _normalised_widths(self) -> list[tuple[int, int]]:
        """Returns the earlier and the present width of each layer whose units are normalised together."""
        new = self.now.architecture
        widths = list(zip(self.before.architecture.widths, new.widths, strict=False))
        if new.rms_norm or new.layer_norm:
            return widths
        return widths[-1:] if new.residual_blocks or self.bodies()[1].goal_sensors else []


def _fixed_settings(architecture: Architecture, sensors: list[ObservationSpec]) -> dict[str, object]:
    """Returns the settings that no weights can make up for, as far as they matter to these sensors."""
    has_images = any(len(sensor.shape) == 3 for sensor in sensors)
    covers_images = has_images and architecture.normalize and architecture.exact_moments
    has_vectors = any(len(sensor.shape) == 1 for sensor in sensors)
    return {
        "num_layers": len(architecture.widths),
        "normalize": "exact" if covers_images else architecture.normalize and has_vectors,
        "activation": architecture.activation,
        "rms_norm": architecture.rms_norm and not architecture.layer_norm,
        "layer_norm": architecture.layer_norm,
        "residual_blocks": architecture.residual_blocks,
        "memory": architecture.memory_cell if architecture.memory_size else "off",
        "vis_encode_type": has_images and architecture.image_encoder,
    }


def _numbered(noun: str, positions: list[int]) -> str:
    plural = f"{noun}es" if noun.endswith("ch") else f"{noun}s"
    return f"{noun if len(positions) == 1 else plural} {listed(positions)}"
