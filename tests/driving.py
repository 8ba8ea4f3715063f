"""Runs the host driver on scripted players."""

import jax
import numpy as np

from jaxagents.config.load import load_settings
from jaxagents.drivers.host.driver import HostDriver
from jaxagents.env import DecisionSteps, TerminalSteps
from jaxagents.env.source import Lost
from jaxagents.errors import UnityCommunicatorStoppedException
from jaxagents.runtime.data_parallel import DataParallel
from jaxagents.training.session import Session
from tests.support import deciding, ending, vector_spec

SPEC = vector_spec([1], 0, (3,))
TINY = {
    "hyperparameters": {"batch_size": 16, "buffer_size": 64},
    "network_settings": {"hidden_units": 4, "num_layers": 1},
    "time_horizon": 4,
    "summary_freq": 100,
}


class Script:
    """A source whose polls are written down in advance; then Unity stops."""

    behaviors_can_appear_late, unity_package = True, None

    def __init__(self, polls, specs):
        self.polls, self.behavior_specs = iter(polls), specs
        self.replies, self.replaced = [], []

    def poll(self, timeout):
        return next(self.polls, [Lost(0, UnityCommunicatorStoppedException("Stopped."))])

    def send(self, player, reply):
        self.replies.append((player, reply))

    def replace(self, player):
        self.replaced.append(player)
        return True


def drive(polls, specs=None, config=None, package=None, devices=1, **flags):
    source = Script(polls, specs or {"A?team=0": SPEC})
    source.unity_package = package
    settings = load_settings(config or {"default_settings": TINY}, {"seed": 0, **flags})
    with Session(settings, data_parallel=DataParallel.over(jax.devices()[:devices])) as session:
        HostDriver(session, source, session.settings.env_settings.num_envs).run()
    return session, source


def steps(ids, reward=0.0, ended=(), allowed=None):
    action_mask = None if allowed is None else [np.arange(3) != np.array(allowed)[:, None]]
    decisions = (
        deciding(ids, np.ones((len(ids), 1)), reward, action_mask=action_mask) if ids else DecisionSteps.empty(SPEC)
    )
    return decisions, ending(ended, np.ones((len(ended), 1)), reward) if ended else TerminalSteps.empty(SPEC)
