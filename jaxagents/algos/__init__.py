"""Learning as pure functions. Axes: T time, B batch, K reward streams, A action components."""

from jaxagents.algos.batch import Batch, Decision, Outcomes
from jaxagents.algos.learning import LearnerState
from jaxagents.algos.poca import POCA
from jaxagents.algos.ppo import PPO
from jaxagents.algos.proximal import Coefficients as PPOCoefficients
from jaxagents.algos.proximal import Targets, clipped_policy_loss
from jaxagents.algos.returns import Scores, lambda_returns, masked_mean
from jaxagents.algos.rewards.signal import Extrinsic, LearnedSignal, Signal, SignalState
from jaxagents.algos.sac import SAC
from jaxagents.algos.sac import Coefficients as SACCoefficients

__all__ = [
    "POCA", "PPO", "SAC", "Batch", "Decision", "Extrinsic", "LearnedSignal", "LearnerState", "Outcomes",
    "PPOCoefficients", "SACCoefficients", "Scores", "Signal", "SignalState", "Targets", "clipped_policy_loss",
    "lambda_returns", "masked_mean",
]  # fmt: skip
