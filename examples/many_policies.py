"""Evaluates 100 policies in one `vmap`: first from the same starts, then the best one afresh."""

import argparse

import jax

import jaxrl


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1000)
    steps = parser.parse_args().steps

    env = jaxrl.suite.load("cartpole", "swingup")
    policy_key, choice_key, test_key = jax.random.split(jax.random.key(0), 3)

    def random_policy(key: jax.Array) -> jaxrl.MLPPolicy:
        policy = jaxrl.MLPPolicy.create(env.observation_spec(), env.action_spec(), key, (16,))
        return policy.replace(params=jax.tree.map(lambda x: 10 * x, policy.params))

    def mean_return(policy: jaxrl.Policy, key: jax.Array) -> jax.Array:
        batch = jaxrl.rollout(env, policy, key, num_envs=16, num_steps=steps, deterministic=True)
        return batch["rewards"].sum(axis=1).mean()

    # One pytree whose leaves have a leading axis. To stack saved policies, use
    # jax.tree.map(lambda *leaves: jnp.stack(leaves), *policies).
    policies = jax.jit(jax.vmap(random_policy))(jax.random.split(policy_key, 100))
    evaluate = jax.jit(jax.vmap(mean_return, (0, None)))
    returns = evaluate(policies, choice_key)
    best = returns.argmax()
    print(f"Returns of {len(returns)} policies: {returns.min():.1f} to {returns[best]:.1f}")
    # The winner's score is flattered by its having won.
    print(f"Policy {best}, on new episodes: {evaluate(policies, test_key)[best]:.1f}")


if __name__ == "__main__":
    main()
