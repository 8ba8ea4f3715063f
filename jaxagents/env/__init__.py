"""Whatever yields observations. The names here are those of `mlagents_envs`, in one place."""

from typing import TYPE_CHECKING

from jaxagents.env.base_env import (
    AgentId,
    BaseEnv,
    BehaviorMapping,
    BehaviorName,
    DecisionStep,
    DecisionSteps,
    GroupId,
    TerminalStep,
    TerminalSteps,
)
from jaxagents.env.unity.channels import (
    EngineConfig,
    EngineConfigurationChannel,
    EnvironmentParametersChannel,
    FloatPropertiesChannel,
    RawBytesChannel,
    StatsAggregationMethod,
    StatsSideChannel,
)
from jaxagents.env.unity.environment import UnityEnvironment
from jaxagents.env.unity.side_channel import IncomingMessage, OutgoingMessage, SideChannel
from jaxagents.errors import (
    UnityActionException,
    UnityCommunicationException,
    UnityCommunicatorStoppedException,
    UnityEnvironmentException,
    UnityException,
    UnityObservationException,
    UnityPolicyException,
    UnitySideChannelException,
    UnityTimeOutException,
    UnityWorkerInUseException,
)
from jaxagents.lazy import lazy_names
from jaxagents.specs import ActionSpec, ActionTuple, BehaviorSpec, DimensionProperty, ObservationSpec, ObservationType

if TYPE_CHECKING:
    from jaxagents.env.builtin.environment import BuiltinEnvironment
    from jaxagents.env.task import Outcome, Task, View

__all__ = [
    "ActionSpec",
    "ActionTuple",
    "AgentId",
    "BaseEnv",
    "BehaviorMapping",
    "BehaviorName",
    "BehaviorSpec",
    "BuiltinEnvironment",
    "DecisionStep",
    "DecisionSteps",
    "DimensionProperty",
    "EngineConfig",
    "EngineConfigurationChannel",
    "EnvironmentParametersChannel",
    "FloatPropertiesChannel",
    "GroupId",
    "IncomingMessage",
    "ObservationSpec",
    "ObservationType",
    "Outcome",
    "OutgoingMessage",
    "RawBytesChannel",
    "SideChannel",
    "StatsAggregationMethod",
    "StatsSideChannel",
    "Task",
    "TerminalStep",
    "TerminalSteps",
    "UnityActionException",
    "UnityCommunicationException",
    "UnityCommunicatorStoppedException",
    "UnityEnvironment",
    "UnityEnvironmentException",
    "UnityException",
    "UnityObservationException",
    "UnityPolicyException",
    "UnitySideChannelException",
    "UnityTimeOutException",
    "UnityWorkerInUseException",
    "View",
]  # fmt: skip
# Only these need JAX.
__getattr__ = lazy_names(__name__, {"env.builtin.environment": "BuiltinEnvironment", "env.task": "Outcome Task View"})


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
