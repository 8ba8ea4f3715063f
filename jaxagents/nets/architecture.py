"""Everything but the specs that decides a network's shape."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import flax.linen as nn

from jaxagents.nets.normalizer import Normalizer
from jaxagents.specs import ObservationSpec

# The fields that hold a function of the user's, and the method of an algorithm that each comes from in a run.
OWN_PARTS = {
    "encoder": "encoder",
    "actor_body": "make_actor_body",
    "critic_body": "make_critic_body",
    "own_cell": "make_memory_cell",
}


@dataclass(frozen=True)
class Architecture:
    """One describes the actor and its critics. `docs/networks.md` says what the user's modules are given."""

    widths: tuple[int, ...] = (128, 128)  # The first is also the size of each image's encoding.
    normalize: bool = False
    activation: str = "swish"
    image_encoder: str = "simple"
    goal_hypernetwork: bool = False
    memory_size: int = 0
    encoder: Callable[[ObservationSpec, int], nn.Module | None] | None = None
    rms_norm: bool = False  # Whether the hidden layers are normalised.
    exact_moments: bool = False  # Whether a new normaliser starts empty, and covers images. See `Moments`.
    layer_norm: bool = False  # Whether the hidden layers are centred too, and have a learnt scale and shift.
    residual_blocks: int = 0  # They follow the hidden layers.
    memory_cell: str = "lstm"
    critic_widths: tuple[int, ...] = ()  # Without any, the critics have the actor's.
    critic_only_sensors: tuple[int, ...] = ()
    actor_body: Callable[[Sequence[ObservationSpec], "Architecture"], nn.Module] | None = None
    critic_body: Callable[[Sequence[ObservationSpec], "Architecture"], nn.Module] | None = None
    own_cell: Callable[[int], nn.Module] | None = None

    @property
    def own_parts(self) -> dict[str, Any]:
        """The user's functions, by field."""
        return {part: function for part in OWN_PARTS if (function := getattr(self, part))}

    @property
    def has_own_critic(self) -> bool:
        """Whether the critics are anything but a copy of the actor's body."""
        return bool(self.critic_widths or self.critic_only_sensors or self.critic_body)

    def new_normalizer(self, sensors: Sequence[ObservationSpec]) -> Normalizer:
        """Makes a normaliser that has seen nothing."""
        normalizer = Normalizer.create(sensors, enabled=self.normalize, images=self.exact_moments)
        return normalizer.emptied() if self.exact_moments else normalizer
