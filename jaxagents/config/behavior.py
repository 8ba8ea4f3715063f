"""The settings of one behavior. `docs/settings.md` says what each means."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, SerializeAsAny

from jaxagents.config.block import Block, shorten, suggestion
from jaxagents.config.section import Count, CountOrZero, Fraction, Integer, Number, Rate, Section, Text

AUTO = "auto"
ScheduleType = Literal["linear", "constant"]
Positive = Annotated[Number, Field(gt=0)]


class Hyperparameters(Section):
    batch_size: Count = 1024
    buffer_size: Count = 10240
    learning_rate: Rate = 3e-4
    learning_rate_schedule: ScheduleType = "linear"
    max_grad_norm: Positive | None = None

    network_defaults: ClassVar[Mapping[str, Any]] = {}  # Those in which the trainer departs from `NetworkSettings`.

    @classmethod
    def explain_unknown(cls, key: str, block: Block) -> str:
        owners = [name for name, section in TRAINERS.items() if key in section.model_fields]
        return f" It is for trainer_type {' and '.join(owners)}." if owners else super().explain_unknown(key, block)


class OnPolicyHyperparameters(Hyperparameters):
    num_epoch: Count = 3

    def review(self, block: Block) -> None:
        if self.batch_size > self.buffer_size:
            block.warn("batch_size", f"exceeds buffer_size ({self.buffer_size}), so an epoch is one smaller batch.")


class ProximalHyperparameters(OnPolicyHyperparameters):
    beta: Number = 5e-3
    epsilon: Rate = 0.2
    lambd: Fraction = 0.95
    beta_schedule: ScheduleType = "linear"
    epsilon_schedule: ScheduleType = "linear"
    scale_returns: bool = False
    target_kl: Positive | None = None
    refresh_advantages: bool = False

    @classmethod
    def prepare(cls, block: Block) -> None:
        for key in ("beta_schedule", "epsilon_schedule"):
            block.setdefault(key, block.get("learning_rate_schedule", "linear"))


class PPOHyperparameters(ProximalHyperparameters):
    shared_critic: bool = False


class POCAHyperparameters(ProximalHyperparameters):
    pass


class ReplayHyperparameters(Hyperparameters):
    batch_size: Count = 128
    buffer_size: Count = 50000
    learning_rate_schedule: ScheduleType = "constant"
    buffer_init_steps: CountOrZero = 0
    steps_per_update: Positive = 1
    save_replay_buffer: bool = False
    reward_signal_steps_per_update: Positive = 1

    @classmethod
    def prepare(cls, block: Block) -> None:
        usual = cls.model_fields["reward_signal_steps_per_update"].default
        block.setdefault("reward_signal_steps_per_update", block.get("steps_per_update", usual))


class SACHyperparameters(ReplayHyperparameters):
    tau: Fraction = 0.005
    init_entcoef: Positive = 1.0


class NSACHyperparameters(ReplayHyperparameters):
    learning_rate: Rate = 1e-3
    buffer_size: Count = 1_000_000
    buffer_init_steps: CountOrZero = 500
    steps_per_update: Positive = 2
    reward_signal_steps_per_update: Positive = 2
    save_replay_buffer: bool | None = None  # type: ignore[assignment]
    full_pace_steps: Count = 50_000
    recency: Rate = 1.0
    n_step: Annotated[Count, Field(le=64)] = 2
    tau: Fraction = 0.05
    init_entcoef: Positive = 0.05
    max_discrete_entcoef: Positive = 0.01
    continuous_entropy: Annotated[Number, Field(lt=math.log(2))] = -1.5  # No distribution on ±1 has more.
    discrete_entropy: Annotated[Fraction, Field(lt=1)] = 0.2
    advantage_learning: Annotated[Fraction, Field(lt=1)] = 0.9

    network_defaults: ClassVar = {"normalize": "exact", "rms_norm": True}


OUR_TRAINERS: dict[str, type[Hyperparameters]] = {
    "ppo": PPOHyperparameters,
    "sac": SACHyperparameters,
    "poca": POCAHyperparameters,
    "nsac": NSACHyperparameters,
}
TRAINERS = dict(OUR_TRAINERS)  # Plugins add theirs.


class MemorySettings(Section):
    lenient = True
    sequence_length: Count = 64
    memory_size: Annotated[Count, Field(multiple_of=2)] = 128
    cell: Literal["lstm", "gru"] = "lstm"


class CriticSettings(Section):
    """What it leaves out is as in the actor."""

    hidden_units: Count | Annotated[list[Count], Field(min_length=1)] | None = None
    num_layers: Count | None = None

    def review(self, block: Block) -> None:
        if isinstance(self.hidden_units, list) and self.num_layers not in (None, len(self.hidden_units)):
            block.warn("num_layers", f"has no effect: hidden_units lists {len(self.hidden_units)} layers.")


class NetworkSettings(Section):
    lenient = True
    normalize: bool | Literal["exact"] = False
    hidden_units: Count | list[Count] = 128
    num_layers: CountOrZero = 2
    activation: Literal["swish", "relu", "leaky_relu", "tanh", "gelu", "elu"] = "swish"
    rms_norm: bool = False
    layer_norm: bool = False
    residual_blocks: Annotated[CountOrZero, Field(le=64)] = 0
    vis_encode_type: Literal["simple", "nature_cnn", "resnet", "match3", "fully_connected"] = "simple"
    memory: MemorySettings | None = None
    goal_conditioning_type: Literal["hyper", "none"] = "hyper"
    deterministic: bool = False
    critic: CriticSettings | None = None
    critic_only_sensors: list[Text] | None = None

    @property
    def critic_widths(self) -> tuple[int, ...]:
        """Empty if they are the actor's."""
        if not self.critic:
            return ()
        units = self.critic.hidden_units
        if isinstance(units, list):
            return tuple(units)
        if units is None and self.critic.num_layers is None:
            return ()
        return (units or self.widths[0],) * (self.critic.num_layers or len(self.widths))

    @property
    def widths(self) -> tuple[int, ...]:
        units = self.hidden_units
        return tuple(units) if isinstance(units, list) else (units,) * max(1, self.num_layers)

    @classmethod
    def prepare(cls, block: Block) -> None:
        if isinstance(word := block.get("normalize"), str) and suggestion(word, ["exact"]) and word != "exact":
            raise block.error("normalize", f"is {shorten(word)}, but should be true, false or exact.")
        if isinstance(block.get("critic_only_sensors"), str):
            block["critic_only_sensors"] = [block["critic_only_sensors"]]
        if isinstance(widths := block.get("hidden_units"), list):
            if not widths:
                raise block.error("hidden_units", "is an empty list, but needs at least one width.")
            if "num_layers" in block.places and str(block["num_layers"]) != str(len(widths)):
                block.warn("num_layers", f"has no effect: hidden_units lists {len(widths)} layers.")
            block["num_layers"] = len(widths)

    @classmethod
    def explain_unknown(cls, key: str, block: Block) -> str:
        if key == "use_recurrent":
            return " A 'memory:' block is what turns memory on."
        return super().explain_unknown(key, block)


class RewardSignal(Section):
    gamma: Fraction = 0.99
    gamma_schedule: Literal["constant", "episode"] = "constant"
    strength: Number = 1.0
    network_settings: NetworkSettings = Field(default_factory=NetworkSettings)

    @classmethod
    def prepare(cls, block: Block) -> None:
        network = block.child("network_settings")
        for key, part in {"memory": "memory", "critic": "critic", "critic_only_sensors": "critic"}.items():
            if network.get(key) is not None:
                network.warn(key, f"has no effect: a reward signal has no {part}.")
                network = block["network_settings"] = network.holding({**network, key: None})

    def review(self, block: Block) -> None:
        if self.network_settings.deterministic:
            block["network_settings"].warn(
                "deterministic", "has no effect: a reward signal does not act. Set it in the behavior's own network."
            )
        elif not isinstance(self, LearnedSignal) and self.network_settings != NetworkSettings():
            block.warn("network_settings", "has no effect: this reward signal has no network.")


class LearnedSignal(RewardSignal):
    learning_rate: Rate = 3e-4

    @classmethod
    def prepare(cls, block: Block) -> None:
        if (width := block.pop("encoding_size", None)) is not None:
            outcome = "has no effect beside network_settings" if "network_settings" in block else "sets the width"
            block.warn("encoding_size", f"is deprecated, and {outcome}. Use network_settings.hidden_units.")
            block.setdefault("network_settings", block.child("network_settings").holding({"hidden_units": width}))
        super().prepare(block)


class RNDSignal(LearnedSignal):
    learning_rate: Rate = 1e-4


class GAILSignal(LearnedSignal):
    demo_path: Text
    use_actions: bool = False
    use_vail: bool = False


SIGNALS: dict[str, type[RewardSignal]] = {
    "extrinsic": RewardSignal,
    "curiosity": LearnedSignal,
    "gail": GAILSignal,
    "rnd": RNDSignal,
}


class CloningSettings(Section):
    lenient = True
    demo_path: Text
    steps: CountOrZero = 0
    strength: Rate = 1.0
    samples_per_update: CountOrZero = 0
    num_epoch: CountOrZero | None = None
    batch_size: CountOrZero | None = None


class SelfPlaySettings(Section):
    lenient = True
    save_steps: Count = 20000
    team_change: Count = 100000
    swap_steps: Count = 2000
    window: Count = 10
    play_against_latest_model_ratio: Number = 0.5
    initial_elo: Number = 1200.0

    @classmethod
    def prepare(cls, block: Block) -> None:
        if "team_change" not in block and "save_steps" in block:
            alone = cls.model_validate(block.holding({"save_steps": block["save_steps"], "team_change": 1}))
            block["team_change"] = 5 * alone.save_steps

    def review(self, block: Block) -> None:
        if not 0 <= self.play_against_latest_model_ratio <= 1:
            block.warn("play_against_latest_model_ratio", "is a probability, so it should lie between 0 and 1.")


def trainer_in(block: Block, default: str | None = None) -> type[Hyperparameters]:
    """Returns the hyperparameters of the trainer that the block's `trainer_type` names."""
    advice = " One of your own needs its --plugin."
    return TRAINERS[block.choice("trainer_type", dict.fromkeys([AUTO, *TRAINERS]), default, advice)]


class BehaviorSettings(Section):
    trainer_type: str = "ppo"
    hyperparameters: SerializeAsAny[Hyperparameters] = Field(default_factory=PPOHyperparameters)
    network_settings: NetworkSettings = Field(default_factory=NetworkSettings)
    reward_signals: dict[str, SerializeAsAny[RewardSignal]] = Field(
        default_factory=lambda: {"extrinsic": RewardSignal()}
    )
    init_path: Text | None = None
    inserted_values: dict[str, list[CountOrZero]] | None = None
    removed_values: dict[str, list[CountOrZero]] | None = None
    keep_checkpoints: Integer = 5
    even_checkpoints: bool = False
    checkpoint_interval: Count = 500000
    max_steps: CountOrZero = 500000
    target_return: Number | None = None
    return_window: Count = 100
    time_horizon: Count = 64
    summary_freq: Count = 50000
    threaded: bool = False
    self_play: SelfPlaySettings | None = None
    behavioral_cloning: CloningSettings | None = None

    @property
    def demo_paths(self) -> dict[str | None, Path]:
        """The path of each recording by the reward signal that it teaches, or under None for behavioral cloning."""
        users: dict[str | None, object] = {None: self.behavioral_cloning}
        paths = {name: getattr(user, "demo_path", None) for name, user in (users | self.reward_signals).items()}
        return {name: Path(path.replace("\\", "/")).expanduser() for name, path in paths.items() if path is not None}

    @classmethod
    def prepare(cls, block: Block) -> None:
        if "framework" in block:
            block.warn("framework", "is deprecated and has no effect.")
            del block["framework"]
        for key in ("inserted_values", "removed_values"):
            if (sensors := block.get(key)) is None:
                continue
            if not isinstance(sensors, Block):
                raise block.error(key, "needs a sensor's name and its positions, as in {VectorSensor: [3, 4]}.")
            block[key] = {name: each if isinstance(each, list) else [each] for name, each in sensors.items()}
        cls.prepare_trainer(block)
        if "reward_signals" in block:
            signals = block.child("reward_signals")
            if not signals:
                raise block.error("reward_signals", "is empty, so nothing could be learnt. Add 'extrinsic: {}'.")
            for name in [name for name in signals if name not in SIGNALS]:
                fix = (
                    suggestion(name, SIGNALS)
                    or f" Ours are {', '.join(SIGNALS)}. Check the indentation, or add its --plugin."
                )
                raise signals.error(name, f"is not a reward signal.{fix}")
            block["reward_signals"] = {name: SIGNALS[name].model_validate(signals.child(name)) for name in signals}

    @classmethod
    def prepare_trainer(cls, block: Block) -> None:
        """Settles the settings that depend on `trainer_type`."""
        trainer = trainer_in(block, default="ppo")
        written = block.child("hyperparameters")
        block["hyperparameters"] = trainer.model_validate(written)
        block["hyperparameters"].model_fields_set.intersection_update(written)  # Derived defaults were not given.
        if trainer.network_defaults:
            block["network_settings"] = block.child("network_settings").over(trainer.network_defaults)

    def review(self, block: Block) -> None:
        memory, batch_size = self.network_settings.memory, self.hyperparameters.batch_size
        if memory and memory.sequence_length > batch_size:
            raise block["network_settings"]["memory"].error(
                "sequence_length",
                f"is {memory.sequence_length}, which exceeds batch_size ({batch_size}). A batch must hold at least "
                "one sequence: shorten the sequence, or raise batch_size.",
            )
        if getattr(self.hyperparameters, "buffer_init_steps", 0) > self.max_steps:
            block.warn("max_steps", "is less than buffer_init_steps, so nothing will be learnt.")
        if self.even_checkpoints and self.keep_checkpoints < 1:
            raise block.error("even_checkpoints", "needs a keep_checkpoints of 1 or more to divide the run by.")
        if self.self_play and self.self_play.team_change > self.max_steps:
            block["self_play"].warn(
                "team_change", "exceeds max_steps, so one team learns until its behavior has finished."
            )
        network = self.network_settings
        width = (network.critic_widths or network.widths)[0]
        if isinstance(self.hyperparameters, POCAHyperparameters) and width % 4:
            raise block["network_settings"].error(
                "critic" if network.critic_widths else "hidden_units",
                f"is {width}, but POCA's critic shares it among 4 heads. Use a multiple of 4.",
            )

    @property
    def steps_between_checkpoints(self) -> int:
        return max(1, self.max_steps // self.keep_checkpoints) if self.even_checkpoints else self.checkpoint_interval

    def inherited_by(self, block: Block, written: Block) -> dict[str, Any]:
        """What the behavior in `block` takes from these defaults, of which `written` is the part that the file spells.

        As in ML-Agents, that is every value, derived ones included. But another kind of trainer, which ML-Agents
        refuses, takes only the hyperparameters that were written and that it has.
        """
        values = self.model_dump()
        trainer = trainer_in(block, default=self.trainer_type)
        # NSAC has every setting of SAC, but the usual values of one do not suit the other.
        other_defaults = trainer.network_defaults != self.hyperparameters.network_defaults
        if other_defaults:
            values["network_settings"] = _written(values, written, "network_settings", NetworkSettings)
        if other_defaults or not values["hyperparameters"].keys() <= trainer.model_fields.keys():
            values["hyperparameters"] = _written(values, written, "hyperparameters", trainer)
        return values


def _written(values: Mapping[str, Any], written: Block, key: str, section: type[Section]) -> dict[str, Any]:
    """Returns those of the `values` under `key` that the file spells and that `section` has."""
    return {name: values[key][name] for name in written.child(key) if name in section.model_fields}


def memory_length(settings: BehaviorSettings) -> int:
    """Returns the length of the sequences that the network's memory needs, or 1."""
    memory = settings.network_settings.memory
    return memory.sequence_length if memory else 1
