"""Swings the cartpole up by gradient ascent on a plan of actions, through the simulator."""

import argparse

import jax
import jax.numpy as jnp
import optax

import jaxrl


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--iterations", type=int, default=400)
    iterations = parser.parse_args().iterations

    env = jaxrl.suite.load("cartpole", "swingup")
    start, _ = env.reset(jax.random.key(0))

    def play(plan: jax.Array):
        """The time steps of 2.5 s, with each of the plan's 50 actions held for five of them."""
        return jax.lax.scan(env.step, start, jnp.repeat(jnp.tanh(plan), 5, axis=0))[1]

    optimizer = optax.adam(optax.cosine_decay_schedule(0.1, iterations))

    def improve(carry, _):
        plan, moments = carry
        loss, gradient = jax.value_and_grad(lambda plan: -play(plan).reward.sum())(plan)
        update, moments = optimizer.update(gradient, moments)
        return (optax.apply_updates(plan, update), moments), -loss

    @jax.jit
    @jax.vmap  # there are local optima, and a kernel does 16 plans for the price of one
    def optimise(plan: jax.Array):
        (plan, _), returns = jax.lax.scan(improve, (plan, optimizer.init(plan)), length=iterations)
        return returns, play(plan).observation["position"][-1, 1]

    returns, cosines = optimise(0.5 * jax.random.normal(jax.random.key(1), (16, 50, 1)))
    best = returns[:, -1].argmax()
    first, last = returns[best, 0], returns[best, -1]
    angle = jnp.degrees(jnp.arccos(cosines[best].clip(max=1)))
    print(f"Return over 250 steps: {first:.1f} at first, {last:.1f} at last")
    print(f"The pole ends {angle:.1f} degrees from upright")


if __name__ == "__main__":
    main()
