"""Trains PPO for every seed and learning rate in one `vmap`, and plots the curves."""

import argparse

import jax
import jax.numpy as jnp
from matplotlib.figure import Figure

import jaxrl


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--iterations", type=int, default=30)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--out", default="sweep.png")
    options = parser.parse_args()

    env, ppo = jaxrl.suite.load("cartpole", "swingup"), jaxrl.agents.PPO()

    def run(learning_rate: jax.Array, key: jax.Array) -> jax.Array:
        agent = ppo.replace(learning_rate=learning_rate)
        _, metrics = agent.train(env, agent.init(env, key), options.iterations)
        return metrics["episode_return"]

    rates, keys = jnp.array([1e-4, 1e-3, 1e-2]), jax.random.split(jax.random.key(0), options.seeds)
    curves = jax.jit(jax.vmap(jax.vmap(run, (None, 0)), (0, None)))(rates, keys)

    figure = Figure(layout="constrained")
    axes = figure.subplots()
    steps = ppo.num_envs * ppo.num_steps * jnp.arange(1, options.iterations + 1)
    for rate, seeds in zip(rates, curves, strict=True):
        median = jnp.median(seeds, axis=0)
        axes.plot(steps, median, label=f"{rate:.0e}")
        axes.fill_between(steps, seeds.min(axis=0), seeds.max(axis=0), alpha=0.2)
        print(f"Learning rate {rate:.0e}: median return {median[-1]:.0f}")
    axes.set(xlabel="steps", ylabel="return: the seeds' median and range")
    axes.legend(title="learning rate")
    figure.savefig(options.out)


if __name__ == "__main__":
    main()
