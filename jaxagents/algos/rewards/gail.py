"""Generative adversarial imitation (Ho and Ermon 2016): a step pays as much as it passes for a recorded one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

from jaxagents.algos.batch import Batch
from jaxagents.algos.learning import Metrics
from jaxagents.algos.returns import masked_mean
from jaxagents.algos.rewards.signal import LearnedSignal, SignalState
from jaxagents.nets.actions import action_features
from jaxagents.nets.actor import blank_inputs
from jaxagents.nets.architecture import Architecture
from jaxagents.nets.body import Body
from jaxagents.nets.images import as_floats
from jaxagents.nets.layers import dense, scaled_normal
from jaxagents.specs import ActionTuple, Array, ObservationSpec

_TINY, _PENALTY_WEIGHT = 1e-7, 10.0
_CODE_SIZE, _MOST_INFORMATION, _BETA_RATE = 128, 0.5, 5e-4  # Of the bottleneck (VAIL, Peng et al. 2019).


class Evidence(NamedTuple):
    """What the discriminator sees of a step, all as floats."""

    obs: Sequence[Array]
    deed: Any  # With `use_actions`: the action in the environment's units, and whether it ended the episode.


class Discriminator(nn.Module):
    sensors: Sequence[ObservationSpec]
    architecture: Architecture
    bottleneck: bool

    @nn.compact
    def __call__(self, evidence: Evidence, key: jax.Array | None = None) -> tuple[jax.Array, Any]:
        """The chance that each row is recorded, and the divergence of its code from N(0, 1). A key adds the noise."""
        obs, deed = evidence
        body = Body(self.sensors, self.architecture, 0 if deed is None else deed.shape[-1], name="body")
        features, divergence = body(obs, action=deed)[0], None
        if self.bottleneck:
            mean = dense(_CODE_SIZE, scaled_normal(0.1), name="code")(features)
            deviation = self.param("deviation", nn.initializers.ones, (_CODE_SIZE,))
            features = mean if key is None else mean + deviation * jax.random.normal(key, mean.shape)
            divergence = 0.5 * jnp.sum(deviation**2 + mean**2 - 1 - jnp.log(deviation**2), axis=-1)
        small_glorot = nn.initializers.variance_scaling(0.2**2, "fan_avg", "uniform")
        return nn.sigmoid(dense(1, small_glorot, name="verdict")(features)[..., 0]), divergence


@dataclass(frozen=True)
class GAIL(LearnedSignal):
    """Its reward is positive, so it favours long episodes. With `use_vail`, the state has `held` the bottleneck's β."""

    name: ClassVar = "gail"
    use_actions: bool = False
    use_vail: bool = False

    @property
    def discriminator(self) -> Discriminator:
        return Discriminator(self.sensors, self.architecture, self.use_vail)

    def init(self, key: jax.Array) -> SignalState:
        action = self.actor.spec.action_spec.empty_action(1)
        blank = self._evidence(blank_inputs(self.actor)[0], action, jnp.zeros(1))
        return self.start(self.discriminator.init(key, blank)["params"], jnp.zeros(()) if self.use_vail else None)

    def reward(self, state: SignalState, batch: Batch, strength: Array) -> Array:
        return -strength * jnp.log1p(-(1 - _TINY) * self._judge(state, self._played(batch))[0])

    def update(
        self, state: SignalState, batch: Batch, rate: Array, key: jax.Array, demonstrations: Batch
    ) -> tuple[SignalState, Metrics]:
        """Each row meets one of the `demonstrations` [1, B], drawn with replacement. Only those are normalised by."""
        draw_key, loss_key = jax.random.split(key)
        drawn = jax.random.randint(draw_key, batch.valid.shape, 0, demonstrations.valid.size)
        expert = jax.tree.map(lambda x: jnp.asarray(x)[0, drawn], demonstrations).replace(valid=batch.valid)
        state, metrics = self.step(state, lambda state: self.loss(state, batch, expert, loss_key), expert, rate)
        if self.use_vail:
            excess = jnp.nan_to_num(metrics["Losses/GAIL KL Loss"] - _MOST_INFORMATION, posinf=0)
            state = state.replace(held=jnp.maximum(0, state.held + _BETA_RATE * excess))
        return state, metrics

    def loss(self, state: SignalState, batch: Batch, expert: Batch, key: jax.Array) -> tuple[jax.Array, Metrics]:
        played, recorded = self._played(batch), self._evidence(expert.obs, expert.action, expert.outcomes.terminated)
        played_key, recorded_key, penalty_key = jax.random.split(key, 3)
        of_played, played_divergence = self._judge(state, played, played_key)
        of_recorded, recorded_divergence = self._judge(state, recorded, recorded_key)
        rows = {
            "Losses/GAIL Loss": -jnp.log(of_recorded + _TINY) - jnp.log(1 - of_played + _TINY),
            "Policy/GAIL Grad Mag Loss": _PENALTY_WEIGHT * self._penalty(state, played, recorded, penalty_key),
            "Policy/GAIL Policy Estimate": of_played,
            "Policy/GAIL Expert Estimate": of_recorded,
        }
        metrics = {tag: masked_mean(values, batch.valid) for tag, values in rows.items()}
        loss = metrics["Losses/GAIL Loss"] + metrics["Policy/GAIL Grad Mag Loss"]
        if self.use_vail:
            divergence = masked_mean(played_divergence + recorded_divergence, batch.valid)
            loss += state.held * (divergence - _MOST_INFORMATION)
            metrics |= {"Losses/GAIL KL Loss": divergence, "Policy/GAIL Beta": state.held}
        return loss, metrics

    def _penalty(self, state: SignalState, played: Evidence, recorded: Evidence, key: jax.Array) -> jax.Array:
        """[T, B]: how far the verdict's slope is from 1, at a mix of the two. ML-Agents sees only its first sensor."""
        noise_key, mix_key = jax.random.split(key)
        shares = optax.tree.random_like(mix_key, played, jax.random.uniform)
        mix = jax.tree.map(lambda share, a, b: share * a + (1 - share) * b, shares, played, recorded)
        slopes = jax.grad(lambda mix: jnp.sum(self._judge(state, mix, noise_key)[0]))(mix)
        squares = [jnp.sum(jnp.square(slope), axis=range(2, slope.ndim)) for slope in jax.tree.leaves(slopes)]
        return jnp.square(jnp.sqrt(sum(squares) + _TINY) - 1)

    def _judge(self, state: SignalState, evidence: Evidence, key: jax.Array | None = None) -> Any:
        normalized = evidence._replace(obs=state.normalizer(evidence.obs))
        return self.discriminator.apply({"params": state.params}, normalized, key)

    def _played(self, batch: Batch) -> Evidence:
        return self._evidence(batch.obs, self.actor.to_environment(batch.action), batch.outcomes.terminated)

    def _evidence(self, obs: Sequence[Array], action: ActionTuple, terminated: Array) -> Evidence:
        deed = jnp.concatenate([action_features(self.actor.spec.action_spec, action), terminated[..., None]], axis=-1)
        return Evidence(tuple(map(as_floats, obs)), deed if self.use_actions else None)
