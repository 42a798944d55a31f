"""A learner written from scratch on `env.reset` and `env.step`: REINFORCE balances the cartpole."""

import argparse

import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree

import jaxrl

EPISODES, STEPS, NOISE = 256, 250, 0.5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--iterations", type=int, default=200)
    iterations = parser.parse_args().iterations

    env, optimizer = jaxrl.suite.load("cartpole", "balance"), optax.adam(0.2)

    def episode(weights: jax.Array, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Each step's reward, and the gradient of its action's log-probability."""

        def step(carry, noise):
            state, timestep = carry
            features = ravel_pytree(timestep.observation)[0]
            state, timestep = env.step(state, jnp.tanh(weights @ features + NOISE * noise))
            return (state, timestep), (timestep.reward, features * noise / NOISE)

        reset_key, noise_key = jax.random.split(key)
        return jax.lax.scan(step, env.reset(reset_key), jax.random.normal(noise_key, STEPS))[1]

    def update(carry, key):
        weights, moments = carry
        rewards, scores = jax.vmap(episode, (None, 0))(weights, jax.random.split(key, EPISODES))
        to_go = jax.lax.cumsum(rewards, axis=1, reverse=True)
        gradient = jnp.einsum("et,etw->w", to_go - to_go.mean(axis=0), scores) / EPISODES
        change, moments = optimizer.update(-gradient, moments)
        return (weights + change, moments), to_go[:, 0].mean()

    @jax.jit
    def train(key: jax.Array) -> jax.Array:
        weights = jnp.zeros(5)
        start = weights, optimizer.init(weights)
        return jax.lax.scan(update, start, jax.random.split(key, iterations))[1]

    returns = train(jax.random.key(0))
    print(f"Return over {STEPS} steps: {returns[0]:.1f} at first, {returns[-1]:.1f} at last")


if __name__ == "__main__":
    main()
