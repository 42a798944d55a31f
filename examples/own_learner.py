"""DDPG, written outside the package. `jaxrl.train` adds settings, evaluation and checkpoints.

Stop it with Ctrl-C, and run it again: it goes on from where it was.
"""

import argparse
from typing import ClassVar

import jax
import jax.numpy as jnp
import optax
from flax import linen, struct
from jax.flatten_util import ravel_pytree

import jaxrl
from jaxrl.agents import Agent, Normalizer, Replay, episode_metrics, usable_rows
from jaxrl.distributions import Normal


class Network(linen.Module):
    size: int

    @linen.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        for _ in range(2):
            x = linen.relu(linen.LayerNorm()(linen.Dense(64)(x)))
        return linen.Dense(self.size, kernel_init=linen.initializers.zeros)(x)


def flatten(observation) -> jax.Array:
    return ravel_pytree(observation)[0]


class Actor(jaxrl.Policy):
    """For actions between -1 and 1. Its noise explores, and its mode is what is evaluated."""

    params: dict
    normalizer: Normalizer
    noise: jax.Array  # [actions]

    def features(self, observation) -> jax.Array:
        return self.normalizer.standardize(flatten(observation))

    def distribution(self, observation) -> Normal:
        output = Network(len(self.noise)).apply(self.params, self.features(observation))
        return Normal(jnp.tanh(output), self.noise)


class State(struct.PyTreeNode):
    policy: Actor
    critic_params: dict
    target_params: dict
    opt_state: optax.OptState
    replay: Replay
    carry: jaxrl.Carry
    returns: jax.Array
    key: jax.Array


class DDPG(Agent):
    learning_rate: float = 1e-3
    gamma: float = 0.99
    noise: float = 0.3
    num_envs: int = struct.field(pytree_node=False, default=8)
    num_steps: int = struct.field(pytree_node=False, default=25)
    num_updates: int = struct.field(pytree_node=False, default=100)

    presets: ClassVar = {
        "*": {"steps": 200_000},
        "cartpole-balance": {"steps": 100_000, "action_repeat": 4, "gamma": 0.97},
    }

    def init(self, env, key: jax.Array) -> State:
        actor_key, critic_key, start_key, key = jax.random.split(key, 4)
        carry = jaxrl.Carry.start(env, start_key, self.num_envs)
        features = jax.vmap(flatten)(carry.observation)[0]
        noise = jnp.full(env.action_spec().shape, self.noise)
        params = Network(len(noise)).init(actor_key, features)
        policy = Actor(params, Normalizer.create(features.shape), noise)
        critic = Network(1).init(critic_key, jnp.concatenate([features, noise]))
        _, batch = jax.eval_shape(lambda: jaxrl.unroll(env, policy, carry, key, self.num_steps))
        opt_state = optax.adam(self.learning_rate).init((params, critic))
        replay, returns = Replay.create(batch, capacity=100_000), jnp.zeros(self.num_envs)
        return State(policy, critic, critic, opt_state, replay, carry, returns, key)

    def step(self, env, state: State) -> tuple[State, dict[str, jax.Array]]:
        key, act_key, learn_key = jax.random.split(state.key, 3)
        carry, batch = jaxrl.unroll(env, state.policy, state.carry, act_key, self.num_steps)
        returns, metrics = episode_metrics(state.returns, batch)
        seen = jax.vmap(flatten)(batch.flatten()["obs"]), usable_rows(batch).ravel()
        policy = state.policy.replace(normalizer=state.policy.normalizer.update(*seen))
        state = state.replace(policy=policy, replay=state.replay.add(batch))
        keys = jax.random.split(learn_key, self.num_updates)
        state, losses = jax.lax.scan(self.update, state, keys)
        state = state.replace(carry=carry, returns=returns, key=key)
        return state, metrics | {"loss": losses.mean()}

    def update(self, state: State, key: jax.Array) -> tuple[State, jax.Array]:
        def q(params, observation, action):
            inputs = jnp.concatenate([state.policy.features(observation), action.clip(-1, 1)])
            return Network(1).apply(params, inputs)[0]

        def row_loss(params, row):
            actor_params, critic_params = params
            next_action = state.policy.distribution(row["new_obs"]).mode()
            next_value = q(state.target_params, row["new_obs"], next_action)
            target = row["rewards"] + self.gamma * row["discounts"] * next_value
            td_error = q(critic_params, row["obs"], row["actions"]) - target
            action = state.policy.replace(params=actor_params).distribution(row["obs"]).mode()
            return td_error**2 - q(state.critic_params, row["obs"], action)

        def loss(params):
            return jnp.where(usable, jax.vmap(row_loss, (None, 0))(params, dict(rows)), 0).mean()

        rows, usable = state.replay.sample(key, 128)
        params = state.policy.params, state.critic_params
        value, gradients = jax.value_and_grad(loss)(params)
        updates, opt_state = optax.adam(self.learning_rate).update(gradients, state.opt_state)
        actor_params, critic_params = optax.apply_updates(params, updates)
        return state.replace(
            policy=state.policy.replace(params=actor_params),
            critic_params=critic_params,
            target_params=optax.incremental_update(critic_params, state.target_params, 0.01),
            opt_state=opt_state,
        ), value


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--task", default="cartpole-balance")
    parser.add_argument("--steps", type=float)
    parser.add_argument("--out", default="runs/ddpg")
    options = parser.parse_args()

    run = jaxrl.train(options.task, options.out, DDPG, options.steps, resume=True)
    print(run.metrics.dropna(subset="eval_return")[["steps", "eval_return"]].to_string(index=False))
    returns = jaxrl.evaluate(options.task, run.policy, jax.random.key(1))["returns"]
    print(f"The mean return over {len(returns)} new episodes is {returns.mean():.1f}")


if __name__ == "__main__":
    main()
