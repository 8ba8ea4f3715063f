"""An entry with `trainer_type: auto`, which holds only what the user wrote until its behavior has been seen."""

from collections.abc import Mapping
from typing import Any

import pydantic
from pydantic import Field

from jaxagents.config.behavior import AUTO, OUR_TRAINERS, TRAINERS, BehaviorSettings, trainer_in
from jaxagents.config.block import Block
from jaxagents.config.section import Section
from jaxagents.log import silenced


class AutoSettings(BehaviorSettings):
    """Its dump lists only the settings that were given, so that reading it again leaves the rest open."""

    hyperparameters: dict[str, Any] = Field(default_factory=dict)  # type: ignore[assignment]

    @classmethod
    def prepare_trainer(cls, block: Block) -> None:
        """Checks the hyperparameters against a trainer that has them all."""
        written = block.child("hyperparameters")
        candidates = [OUR_TRAINERS[name] for name in ("nsac", "ppo")]  # Each has all of SAC's or POCA's too.
        nearest = max(candidates, key=lambda trainer: len(written.keys() & trainer.model_fields.keys()))
        for key in written:
            if key not in nearest.model_fields and trainers_with([key]):
                rival = next(
                    other for other in written if other in nearest.model_fields and not trainers_with([key, other])
                )
                raise written.error(
                    key, f"and {rival} belong to different trainers, so auto cannot keep both. Remove one."
                )
        with silenced():  # How they go together is reviewed once auto has filled in the rest.
            values = nearest.model_validate(written)
        block["hyperparameters"] = {key: getattr(values, key) for key in written}

    def review(self, block: Block) -> None:
        """The settings are reviewed once they are complete."""

    @pydantic.model_serializer
    def written(self) -> dict[str, Any]:
        return given_values(self)


def trainers_with(hyperparameters: Any) -> list[str]:
    """Returns those of our trainers that have all these hyperparameters."""
    return [name for name, trainer in OUR_TRAINERS.items() if set(hyperparameters) <= trainer.model_fields.keys()]


def read_behavior(
    entry: Block, defaults: BehaviorSettings | None = None, spelled: Block | None = None
) -> BehaviorSettings:
    """Validates an entry, laid over any `defaults`, of which `spelled` is the block in the file."""
    trainer_type = entry.get("trainer_type", defaults.trainer_type if defaults else None)
    is_auto = trainer_type == AUTO and AUTO not in TRAINERS  # A plugin may have a trainer of that name.
    if defaults and (is_auto or isinstance(defaults, AutoSettings)):
        inherited = given_values(defaults)
        if "reward_signals" in entry and not isinstance(defaults, AutoSettings):
            inherited.setdefault("reward_signals", {"extrinsic": {}})  # As it would get with another trainer.
        if not is_auto:
            known = trainer_in(entry).model_fields
            offered = inherited.get("hyperparameters", {})
            inherited["hyperparameters"] = {key: value for key, value in offered.items() if key in known}
        entry = entry.over(inherited)
    elif defaults and spelled is not None:
        entry = entry.over(defaults.inherited_by(entry, spelled))
    return (AutoSettings if is_auto else BehaviorSettings).model_validate(entry)


def given_values(value: Any) -> Any:
    """Returns plain data, without the settings that only have their defaults."""
    if isinstance(value, Section):
        return {key: given_values(item) for key, item in value if key in value.model_fields_set}
    if isinstance(value, Mapping):
        return {key: given_values(item) for key, item in value.items()}
    return value
