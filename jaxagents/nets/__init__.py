"""Flax modules, built from the specs."""

from jaxagents.nets.actions import ActionDistribution
from jaxagents.nets.actor import Actor, Policy, init_policy
from jaxagents.nets.architecture import Architecture
from jaxagents.nets.body import Body
from jaxagents.nets.critic import Critic
from jaxagents.nets.group_critic import Mates
from jaxagents.nets.layers import MLP

__all__ = ["MLP", "ActionDistribution", "Actor", "Architecture", "Body", "Critic", "Mates", "Policy", "init_policy"]
