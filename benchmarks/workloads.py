"""Rates with a policy in the loop, and with episodes out of step. A missed target exits with 1."""

from __future__ import annotations

import argparse
import os
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks import throughput
from benchmarks.contenders import EPISODE_STEPS, JaxrlSteps, envpool_steps
from benchmarks.timing import compare, meets

ITERATIONS = {  # of PPO, with 64,000 steps each
    "cartpole-swingup": 100,
    "cheetah-run": 100,
    "walker-walk": 100,
    "quadruped-walk": 100,
    "humanoid-walk": 100,
    "manipulator-bring_ball": 50,
    "stacker-stack_2": 50,
    "humanoid_CMU-walk": 10,
}


def save_trained(name: str, path: Path) -> float:
    """Trains and saves a 2x64 policy, and returns its mean return."""
    import jax

    import jaxrl

    env, key = jaxrl.suite.load(*name.split("-")), jax.random.key(0)
    ppo = jaxrl.agents.PPO(gamma=0.99, gae_lambda=0.95, num_envs=256, num_steps=250)
    state, _ = ppo.train(env, ppo.init(env, key), num_iterations=ITERATIONS[name])
    jaxrl.save_policy(path, state.policy)
    rewards = jaxrl.rollout(env, state.policy, key, 64, EPISODE_STEPS)["rewards"]
    return float(rewards.sum(axis=1).mean())


def measure(name: str, rounds: int) -> bool:
    task, (size, (pool_size, *_)) = name.split("-"), throughput.sizes(name)
    steps = partial(JaxrlSteps, *task, size)
    with tempfile.TemporaryDirectory() as folder:
        mean = save_trained(name, path := Path(folder, "policy"))
        entries = {
            "random": steps,
            "staggered": partial(steps, staggered=True),
            "trained": partial(steps, actions=str(path)),
            "EnvPool": partial(envpool_steps, *task, pool_size, str(path)),
        }
        rates = {label: timing.rate for label, timing in compare(entries, rounds).items()}
    ratio, cells = rates["trained"] / rates["EnvPool"], (f"{x:,.0f}" for x in rates.values())
    print(f"| {name} | {' | '.join(cells)} | {ratio:.3g} | {mean:.0f} |", flush=True)
    if name in throughput.SETUP_SECONDS:  # a large model
        return meets(f"{name} under its policy", ratio, least=throughput.target(name))
    share = rates["staggered"] / rates["random"]
    return name != "cheetah-run" or meets("cheetah's share when staggered", share, least=0.5)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=ITERATIONS, default=list(ITERATIONS))
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    os.environ["JAX_PLATFORMS"] = "cpu"

    print("| task | random | staggered | trained | EnvPool, trained | to EnvPool | return |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    met = [measure(name, options.rounds) for name in options.tasks]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
