"""How well each estimator ranks policies whose true values are simulated. A miss exits with 1.

A seed's candidates are snapshots of one PPO run. Half of its logs come from other snapshots of that
run, and half from another run, which may have found another gait.
"""

from __future__ import annotations

import argparse
import collections
import functools
import json
import math
import statistics
import sys
from typing import Any

import jax
import numpy as np

import jaxrl
from benchmarks.timing import meets
from jaxrl import ope

GAMMA, STEPS = 0.995, 1000
CANDIDATES, TRUTH_EPISODES = 8, 1024
LOGGERS, LOGGED_EPISODES = 6, 64  # of each
SNAPSHOTS, PILOT_EPISODES = 50, 64
LEAST_GAP = 3  # standard errors, between the true values of any two candidates
RECOMMENDED = "model-based"
FOREIGN = "model-based, on the other run alone"
IF_UNDEFINED = {"spearman": 0, "normalized_regret": 1, "absolute_error": math.inf}
TRAINING = {
    "cartpole-swingup": (50, {}),
    "reacher-easy": (100, {"gamma": 0.99, "gae_lambda": 0.95}),
    "walker-walk": (200, {"gamma": 0.99, "gae_lambda": 0.95}),
}
"""PPO's iterations and options."""


def simulate(env: jaxrl.Environment, policy: jaxrl.Policy, seed: int, episodes: int) -> np.ndarray:
    """Discounted returns."""
    keys = jax.random.split(jax.random.key(seed), episodes // PILOT_EPISODES)
    rewards = [jaxrl.rollout(env, policy, key, PILOT_EPISODES, STEPS)["rewards"] for key in keys]
    return np.concatenate(rewards) @ GAMMA ** np.arange(STEPS)


@functools.cache
def train(task: str, seed: int) -> tuple[list[jaxrl.Policy], np.ndarray]:
    """Snapshots of one run, and rough values of them."""
    env, (iterations, options) = jaxrl.suite.load(*task.split("-")), TRAINING[task]
    ppo, snapshots = jaxrl.agents.PPO(**options), []
    state = ppo.init(env, jax.random.key(seed))
    for iteration in range(iterations):
        if iteration % (iterations // SNAPSHOTS) == 0:
            snapshots.append(state.policy)
        state, _ = ppo.step(env, state)
    return snapshots, np.array([simulate(env, x, 1000, PILOT_EPISODES).mean() for x in snapshots])


def spread(values: np.ndarray, count: int) -> list[int]:
    """Which `count` values, from the lowest to the highest, leave the widest narrowest gap."""
    order = np.argsort(values)
    for gap in np.linspace(np.ptp(values) / (count - 1), 0, 1000):
        chosen = [order[0]]
        for number in order[1:-1]:
            if min(values[number] - values[chosen[-1]], values[order[-1]] - values[number]) >= gap:
                chosen.append(number)
        if len(chosen) >= count - 1:
            break
    return [*chosen[: count - 1], order[-1]]


def log(env: jaxrl.Environment, policies: list[jaxrl.Policy], key: jax.Array) -> jaxrl.SampleBatch:
    pairs = zip(policies, jax.random.split(key, len(policies)), strict=True)
    return jaxrl.concat_samples([jaxrl.rollout(env, *x, LOGGED_EPISODES, STEPS) for x in pairs])


def estimate(
    policies: list[jaxrl.Policy], logs: jaxrl.SampleBatch, key: jax.Array
) -> dict[str, list[Any]]:
    """For each estimator, its results on each policy. Only `num_action_samples` is no default."""
    model_based, _ = ope.ModelBased(policies[0], GAMMA).train(logs, key)
    guessing = ope.WeightedImportanceSampling(policies[0], GAMMA, behavior=ope.FittedBehavior())
    guessing, _ = guessing.train(logs, key)
    results = collections.defaultdict(list)
    for policy in policies:
        direct, metrics = ope.DirectMethod(policy, GAMMA).train(logs, key)
        with_q = {"q_model": direct.q_model, "num_action_samples": 2}
        estimators = {
            RECOMMENDED: model_based.replace(policy=policy),
            "fitted Q": direct,
            "WDR": ope.WeightedDoublyRobust(policy, GAMMA, **with_q),
            "DR": ope.DoublyRobust(policy, GAMMA, **with_q),
            "WIS": ope.WeightedImportanceSampling(policy, GAMMA),
            "WIS, fitted behaviour": guessing.replace(policy=policy),
            "IS": ope.ImportanceSampling(policy, GAMMA),
            "whole-episode WIS": ope.WeightedImportanceSampling(policy, GAMMA, per_decision=False),
            "whole-episode IS": ope.ImportanceSampling(policy, GAMMA, per_decision=False),
        }
        for name, estimator in estimators.items():
            results[name].append(jax.tree.map(float, estimator.estimate(logs, key)))
        results["fitted Q"][-1]["converged"] = bool(metrics["converged"])
    return results


def measure(task: str, seed: int) -> dict[str, Any]:
    env, key = jaxrl.suite.load(*task.split("-")), jax.random.key(seed)
    snapshots, values = train(task, seed)
    chosen = spread(values, CANDIDATES)
    policies = [snapshots[number] for number in chosen]
    returns = np.array([simulate(env, policy, 2000 + seed, TRUTH_EPISODES) for policy in policies])
    truths = returns.mean(axis=1)
    gaps = np.diff(returns[np.argsort(truths)], axis=0)  # the candidates share their starts

    rest = np.setdiff1d(np.arange(len(values)), chosen)
    kin = [snapshots[number] for number in rest[spread(values[rest], LOGGERS // 2)]]
    snapshots, values = train(task, seed + 1)
    few, many = ([snapshots[x] for x in spread(values, n)] for n in (LOGGERS // 2, LOGGERS))
    log_key, key = jax.random.split(key)
    results = estimate(policies, log(env, kin + few, log_key), key)

    logs = log(env, many, log_key)
    foreign, _ = ope.ModelBased(policies[0], GAMMA).train(logs, key)
    results[FOREIGN] = [
        jax.tree.map(float, foreign.replace(policy=x).estimate(logs, key)) for x in policies
    ]
    return {
        "task": task,
        "seed": seed,
        "truths": truths.tolist(),
        "least_gap": float(np.min(gaps.mean(1) / gaps.std(1) * math.sqrt(TRUTH_EPISODES))),
        "results": results,
    }


def report(task: str, cases: list[dict[str, Any]]) -> bool:
    """Prints a row for each estimator, and says whether the targets are met."""
    met = [meets(f"{task}'s least gap", min(x["least_gap"] for x in cases), least=LEAST_GAP)]
    for name in cases[0]["results"]:
        scores = [
            ope.score_ranking([x["v_target"] for x in case["results"][name]], case["truths"])
            for case in cases
        ]
        spearman, regret, error = (
            [float(np.nan_to_num(score[x], nan=worst, posinf=math.inf)) for score in scores]
            for x, worst in IF_UNDEFINED.items()
        )
        covered = [
            -math.inf < result["v_target_low"] <= truth <= result["v_target_high"] < math.inf
            for case in cases
            for result, truth in zip(case["results"][name], case["truths"], strict=True)
        ]
        cells = (
            f"{statistics.median(x):.2f} ({min(x):.2f} to {max(x):.2f})" for x in (spearman, regret)
        )
        print(
            f"| {task} | {name} | {' | '.join(cells)} | {statistics.median(error):.3g} "
            f"| {sum(covered)} of {len(covered)} |",
            flush=True,
        )
        if name == RECOMMENDED:
            met.append(meets(f"{task}'s Spearman", statistics.median(spearman), least=0.9))
            met.append(meets(f"{task}'s regret", statistics.median(regret), most=0.05))
    return all(met)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TRAINING, default=list(TRAINING))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--details", help="A file to which each case's figures are added, as JSON.")
    options = parser.parse_args()

    print("| task | estimator | Spearman | regret@1 | mean error | intervals that hold the truth |")
    print("|---|---|--:|--:|--:|--:|")
    met = []
    for task in options.tasks:
        cases = []
        for seed in options.seeds:
            cases.append(measure(task, seed))
            if options.details:
                with open(options.details, "a", encoding="utf-8") as file:
                    print(json.dumps(cases[-1]), file=file)
        met.append(report(task, cases))
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
