"""The settings of a whole run. A field with a description is also a flag."""

import re
from pathlib import PureWindowsPath
from typing import Annotated, Any, Literal

from pydantic import Field, SerializeAsAny, field_serializer

from jaxagents.config.auto import AutoSettings, given_values, read_behavior
from jaxagents.config.behavior import BehaviorSettings
from jaxagents.config.block import Block
from jaxagents.config.parameters import Parameter, read_parameter
from jaxagents.config.search import Space, read_space
from jaxagents.config.section import Count, CountOrZero, Integer, Rate, Section, Text

Int32 = Annotated[Integer, Field(ge=-1, lt=1 << 31)]
Limit = Annotated[Integer, Field(ge=-1)]


def _flag(default: Any, description: str) -> Any:
    return Field(default, description=description)


# What `env_path` begins with, if it is not the path of a build.
BUILTIN = "builtin:"
PLAYER = "player:"
GYM = "gym:"
JAX_LIBRARIES = "gymnax:", "brax:", "jaxmarl:"


class EnvSettings(Section):
    env_path: Text | None = _flag(None, "A Unity build, builtin:TASK, player:TASK or gym:ID. Default: the Editor.")
    env_args: list[Text] | None = _flag(None, "Passes the rest of the line on to the build.")
    base_port: Annotated[Count, Field(lt=1 << 16)] = _flag(5005, "The first player's port; the others count up.")
    num_envs: Count = _flag(1, "How many players to run at once or, without --env, to wait for.")
    num_areas: Annotated[Count, Field(lt=1 << 31)] = _flag(1, "How many training areas to ask of each player.")
    timeout_wait: Count = _flag(60, "Seconds that a player may take to connect, to answer, or to exit.")
    seed: Int32 = _flag(-1, "Seeds the trainer and the players; -1 draws a seed.")
    max_lifetime_restarts: Limit = _flag(10, "How often each player may be restarted; -1 for no limit.")
    restarts_rate_limit_n: Limit = _flag(1, "How often each player may be restarted per period; -1 for no limit.")
    restarts_rate_limit_period_s: Rate = _flag(60, "That period, in seconds.")
    float_image_order: Literal["auto", "hwc", "chw"] = _flag("auto", "The order of uncompressed images: hwc or chw.")


class EngineSettings(Section):
    width: Int32 = _flag(84, "The width of the player's window.")
    height: Int32 = _flag(84, "The height of the player's window.")
    quality_level: Int32 = _flag(5, "Unity's quality preset.")
    time_scale: Annotated[Rate, Field(le=1e9)] = _flag(20, "How much faster than real time the game runs.")
    target_frame_rate: Int32 = _flag(-1, "Unity's Application.targetFrameRate.")
    capture_frame_rate: Int32 = _flag(60, "Unity's Time.captureFramerate.")
    no_graphics: bool = _flag(False, "Runs players without rendering.")
    no_graphics_monitor: bool = _flag(False, "Runs all players but the first without rendering.")


class CheckpointSettings(Section):
    run_id: Text = _flag("ppo", "Names the run's folder.")
    results_dir: Text = _flag("results", "The folder that holds the runs.")
    initialize_from: Text | None = _flag(None, "Starts from the weights of the run with this id.")
    resume: bool = _flag(False, "Continues the run from its latest checkpoint.")
    force: bool = _flag(False, "Replaces an earlier run with the same id.")
    inference: bool = _flag(False, "Only plays; use with --resume or --initialize-from.")
    load_model: bool = False
    train_model: bool = False

    def review(self, block: Block) -> None:
        path = PureWindowsPath(self.run_id)  # It knows the separators of every system.
        if path.anchor or ".." in path.parts or not path.parts:
            raise block.error("run_id", f"is {self.run_id!r}, but must name a folder inside results_dir.")
        if self.load_model:
            block.warn("load_model", "(--load) is deprecated, and means --resume.")
        if self.train_model:
            block.warn("train_model", "(--train) is deprecated and has no effect: training is the default.")


class TorchSettings(Section):
    lenient = True
    device: Text | None = _flag(None, "cpu, cuda, cuda:N or tpu. By default, the best that JAX has.")


class ScaleSettings(Section):
    num_devices: Count | None = _flag(None, "The devices that learn on each host. Default: 1, or in a cluster all.")
    acting_device: Text | None = _flag(None, "Where actions are chosen. Default: the quicker of --device and the CPU.")
    distributed: bool = _flag(False, "Joins the cluster that JAX detects, as under Slurm or on a TPU pod.")
    coordinator: Text | None = _flag(None, "HOST:PORT, at which process 0 listens for the others.")
    num_processes: Count | None = _flag(None, "How many processes train together.")
    process_id: CountOrZero | None = _flag(None, "Which of them this is, from 0. Process 0 writes the results.")

    def review(self, block: Block) -> None:
        given = [key for key in ("coordinator", "num_processes", "process_id") if getattr(self, key) is not None]
        if given and (len(given) < 3 or not self.coordinator) and not self.distributed:
            raise block.error(given[0], "needs all of --coordinator, --num-processes and --process-id.")
        address = re.fullmatch(r"(\[[\w:.%]+\]|[\w.-]+):(\d{1,5})", self.coordinator or "", re.ASCII)
        if self.coordinator and not (address and 0 < int(address[2]) < 1 << 16):
            raise block.error("coordinator", f"is {self.coordinator!r}, but should be like 10.0.0.1:1234.")
        if self.num_processes and (self.process_id or 0) >= self.num_processes:
            raise block.error("process_id", f"is {self.process_id}, but must be from 0 to {self.num_processes - 1}.")


class RunSettings(Section):
    default_settings: BehaviorSettings | None = None
    behaviors: dict[str, SerializeAsAny[BehaviorSettings]] = Field(default_factory=dict)
    environment_parameters: dict[str, Parameter] | None = None
    env_settings: EnvSettings = Field(default_factory=EnvSettings)
    engine_settings: EngineSettings = Field(default_factory=EngineSettings)
    checkpoint_settings: CheckpointSettings = Field(default_factory=CheckpointSettings)
    torch_settings: TorchSettings = Field(default_factory=TorchSettings)
    scale_settings: ScaleSettings = Field(default_factory=ScaleSettings)
    tune: Space | None = Field(default=None, exclude=True)  # A run does not record it, since only `tune` reads it.
    debug: bool = _flag(False, "Prints the resolved settings, the players' output, and tracebacks.")

    @classmethod
    def prepare(cls, block: Block) -> None:
        defaults = written = None
        behaviors = block.child("behaviors")
        if block.get("default_settings") is not None:
            written = block.child("default_settings")
            block["default_settings"] = defaults = read_behavior(written)
        block["behaviors"] = {}
        for name in behaviors:
            entry = behaviors.child(name)
            if "?team=" in name:
                behaviors.warn(name, "matches no behavior: leave out '?team=', since all teams share one entry.")
            block["behaviors"][name] = read_behavior(entry, defaults, written)
        if block.get("tune") is not None:
            block["tune"] = read_space(block.child("tune"))
        if block.get("environment_parameters") is not None:
            parameters = block.child("environment_parameters")
            block["environment_parameters"] = {
                name: read_parameter(parameters, name, block["behaviors"], defaults) for name in parameters
            }

    @classmethod
    def explain_unknown(cls, key: str, block: Block) -> str:
        inner = set(block[key]) if isinstance(block[key], Block) else set()
        if inner & {"trainer", "use_recurrent", "batch_size"}:
            return (
                " This is the flat format of ML-Agents before Release 3. Move each behavior under 'behaviors:', or "
                "convert the file with ML-Agents' own mlagents.trainers.upgrade_config."
            )
        if inner & {"trainer_type", "hyperparameters"} and not key.startswith("default"):
            return " If it is a behavior, indent it under 'behaviors:'."
        return super().explain_unknown(key, block)

    @field_serializer("default_settings")
    def _dump_defaults(self, defaults: BehaviorSettings | None) -> dict[str, Any] | None:
        """Spelt out in full, they would leave nothing open in an auto entry that is read from the dump."""
        if any(isinstance(entry, AutoSettings) for entry in self.behaviors.values()):
            return given_values(defaults)
        return defaults.model_dump() if defaults else None

    @property
    def entries(self) -> dict[str, BehaviorSettings]:
        """Every block of behavior settings, by its dotted key."""
        defaults = {"default_settings": self.default_settings} if self.default_settings else {}
        return defaults | {f"behaviors.{name}": entry for name, entry in self.behaviors.items()}
