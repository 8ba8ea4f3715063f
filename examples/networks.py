"""Three networks of one's own. Give `--plugin examples/networks.py`, and name one as the `trainer_type`."""

import flax.linen as nn
import jax.numpy as jnp

import jaxagents
from jaxagents.algos import PPO


class Residual(nn.Module):
    width: int

    @nn.compact
    def __call__(self, vector):
        features = nn.Dense(self.width)(vector)
        for _ in range(2):
            block = nn.Sequential([nn.LayerNorm(), nn.Dense(2 * self.width), nn.gelu, nn.Dense(self.width)])
            features = features + block(features)
        return nn.LayerNorm()(features)


@jaxagents.register("residual")
class ResidualPPO(PPO):
    @staticmethod
    def make_actor_body(sensors, architecture):
        return Residual(architecture.widths[0])

    make_critic_body = make_actor_body


@jaxagents.register("recurrent")
class RecurrentPPO(PPO):
    """It needs `memory: {}` in its network_settings."""

    @staticmethod
    def make_memory_cell(memory_size):
        return nn.GRUCell(memory_size)


class Transformer(nn.Module):
    """Reads a buffer sensor. The vector observation is one more token, whose output is the result."""

    width: int

    @nn.compact
    def __call__(self, vector, entities):
        vector = jnp.pad(vector, [(0, 0), (0, 1)], constant_values=1)  # The scene may have no vector sensor.
        tokens = jnp.concatenate([nn.Dense(self.width)(vector)[:, None], nn.Dense(self.width)(entities)], axis=1)
        present = jnp.pad(jnp.any(entities != 0, axis=-1), [(0, 0), (1, 0)], constant_values=True)
        for _ in range(2):
            attention = nn.MultiHeadDotProductAttention(num_heads=2)
            tokens = tokens + attention(nn.LayerNorm()(tokens), mask=present[:, None, None, :])
            hidden = nn.gelu(nn.Dense(2 * self.width)(nn.LayerNorm()(tokens)))
            tokens = tokens + nn.Dense(self.width)(hidden)
        return nn.LayerNorm()(tokens[:, 0])


@jaxagents.register("transformer")
class TransformerPPO(PPO):
    @staticmethod
    def make_actor_body(sensors, architecture):
        return Transformer(architecture.widths[0])

    make_critic_body = make_actor_body
