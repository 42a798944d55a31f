"""Rates with a policy in the loop, and with episodes out of step. A missed target exits with 1."""

from __future__ import annotations

import argparse
import os
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.contenders import EPISODE_STEPS, JaxrlSteps
from benchmarks.timing import compare, meets

TASKS = ("cartpole-swingup", "cheetah-run", "walker-walk")
NUM_ENVS = 1024


def save_policies(name: str, folder: Path) -> dict[str, Path]:
    """A 2x64 policy before and after training, under labels that give their mean returns."""
    import jax

    import jaxrl

    env, key = jaxrl.suite.load(*name.split("-")), jax.random.key(0)
    ppo = jaxrl.agents.PPO(gamma=0.99, gae_lambda=0.95, num_envs=256, num_steps=250)
    untrained = ppo.init(env, key)
    trained, _ = ppo.train(env, untrained, num_iterations=100)
    paths = {}
    for label, state in {"untrained": untrained, "trained": trained}.items():
        rewards = jaxrl.rollout(env, state.policy, key, 64, EPISODE_STEPS)["rewards"]
        jaxrl.save_policy(folder / label, state.policy)
        paths[f"{label} policy, return {rewards.sum(axis=1).mean():.0f}"] = folder / label
    return paths


def measure(name: str, rounds: int) -> bool:
    steps = partial(JaxrlSteps, *name.split("-"), NUM_ENVS)
    entries = {"random": steps, "random, staggered": partial(steps, staggered=True)}
    with tempfile.TemporaryDirectory() as folder:
        paths = save_policies(name, Path(folder))
        entries |= {label: partial(steps, actions=str(path)) for label, path in paths.items()}
        rates = {label: timing.rate for label, timing in compare(entries, rounds).items()}
    for label, rate in rates.items():
        print(f"| {name} | {label} | {rate:,.0f} | {rate / rates['random']:.2f} |", flush=True)
    share = rates["random, staggered"] / rates["random"]
    return name != "cheetah-run" or meets("cheetah's share when staggered", share, least=0.5)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=TASKS)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    os.environ["JAX_PLATFORMS"] = "cpu"

    print("| task | actions | steps a second | to random |\n|---|---|--:|--:|")
    met = [measure(name, options.rounds) for name in options.tasks]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
