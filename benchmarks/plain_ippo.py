"""Independent PPO with shared weights on a JaxMARL game, in one `jit` and with nothing of ours: the speed to match."""

import time
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

COPIES = 16
LENGTH = 128
BATCH_SIZE = 1024
EPOCHS = 3
LEARNING_RATE = 1e-3
WIDTH = 64
_GAMMA = 0.99
_LAMBDA = 0.95
_EPSILON = 0.2
_BETA = 5e-3


class _Networks(nn.Module):
    choices: int

    @nn.compact
    def __call__(self, obs: jax.Array) -> tuple[jax.Array, jax.Array]:
        def mlp(outputs: int, gain: float) -> jax.Array:
            hidden = nn.swish(nn.Dense(WIDTH)(nn.swish(nn.Dense(WIDTH)(obs))))
            return nn.Dense(outputs, kernel_init=nn.initializers.orthogonal(gain))(hidden)

        return nn.log_softmax(mlp(self.choices, 0.01)), mlp(1, 1.0)[..., 0]


def train(env: Any, steps: int, seed: int) -> dict[str, float]:
    """Returns the rate without compilation, and an agent's mean return in the last tenth."""
    agents = env.agents
    networks = _Networks(env.action_space(agents[0]).n)
    rows = LENGTH * COPIES * len(agents)
    updates = steps // rows
    optimizer = optax.adam(optax.linear_schedule(LEARNING_RATE, 0, updates * EPOCHS * rows // BATCH_SIZE))

    def stacked(by_agent: Any) -> jax.Array:
        return jnp.stack([by_agent[agent] for agent in agents], axis=1)

    def of_chosen(logs: jax.Array, action: jax.Array) -> jax.Array:
        return jnp.take_along_axis(logs, action[..., None], axis=-1)[..., 0]

    def loss(params: Any, batch: Any) -> jax.Array:
        obs, action, old_log_prob, advantage, target = batch
        logs, value = networks.apply(params, obs)
        ratio = jnp.exp(of_chosen(logs, action) - old_log_prob)
        gain = jnp.minimum(ratio * advantage, jnp.clip(ratio, 1 - _EPSILON, 1 + _EPSILON) * advantage)
        entropy = -jnp.sum(jnp.exp(logs) * logs, axis=-1)
        return jnp.mean(0.5 * jnp.square(value - target) - gain - _BETA * entropy)

    def descend(carry: Any, batch: Any) -> tuple[Any, None]:
        params, opt_state = carry
        change, opt_state = optimizer.update(jax.grad(loss)(params, batch), opt_state)
        return (optax.apply_updates(params, change), opt_state), None

    def update(carry: Any, key: jax.Array) -> tuple[Any, jax.Array]:
        params, opt_state, obs, state = carry

        def play(carry: Any, key: jax.Array) -> tuple[Any, Any]:
            obs, state = carry
            action_key, step_key = jax.random.split(key)
            logs, value = networks.apply(params, obs)
            action = jax.random.categorical(action_key, logs)
            chosen = dict(zip(agents, action.T, strict=True))
            new_obs, state, reward, ended, _ = jax.vmap(env.step)(jax.random.split(step_key, COPIES), state, chosen)
            row = obs, action, of_chosen(logs, action), value, stacked(reward), stacked(ended)
            return (stacked(new_obs), state), row

        def look_back(carry: Any, row: Any) -> tuple[Any, jax.Array]:
            advantage, next_value = carry
            value, reward, ended = row
            advantage = reward - value + _GAMMA * ~ended * (next_value + _LAMBDA * advantage)
            return (advantage, value), advantage

        play_key, order_key = jax.random.split(key)
        (obs, state), steps = jax.lax.scan(play, (obs, state), jax.random.split(play_key, LENGTH))
        seen, action, log_prob, value, reward, ended = steps
        last_value: Any = networks.apply(params, obs)[1]
        _, advantage = jax.lax.scan(look_back, (0 * last_value, last_value), (value, reward, ended), reverse=True)
        columns = seen, action, log_prob, (advantage - advantage.mean()) / (advantage.std() + 1e-8), advantage + value
        order = jax.vmap(lambda key: jax.random.permutation(key, rows))(jax.random.split(order_key, EPOCHS))
        batches = jax.tree.map(lambda x: x.reshape(rows, *x.shape[3:])[order.reshape(-1, BATCH_SIZE)], columns)
        (params, opt_state), _ = jax.lax.scan(descend, (params, opt_state), batches)
        return (params, opt_state, obs, state), jnp.array([reward.sum(), ended.sum()])

    def run(key: jax.Array) -> jax.Array:
        init_key, reset_key, key = jax.random.split(key, 3)
        obs, state = jax.vmap(env.reset)(jax.random.split(reset_key, COPIES))
        params = networks.init(init_key, stacked(obs))
        return jax.lax.scan(
            update, (params, optimizer.init(params), stacked(obs), state), jax.random.split(key, updates)
        )[1]

    key = jax.random.key(seed)
    compiled = jax.jit(run).lower(key).compile()
    started = time.perf_counter()
    totals = jax.block_until_ready(compiled(key))
    rate = updates * rows / (time.perf_counter() - started)
    reward, episodes = totals[-max(updates // 10, 1) :].sum(axis=0).tolist()
    return {"steps_per_s": rate, "return": reward / episodes}
