"""How often intervals hold a value that has a closed form, and how wide. A miss exits with 1."""

import argparse
import sys

import jax
import numpy as np
import pandas as pd

import jaxrl
from benchmarks.ope_problems import GAMMA, Problem, Table, problems
from benchmarks.timing import meets
from jaxrl import ope

WEIGHTED, MODELLED = ("IS", "WIS", "DR", "WDR"), ("fitted Q", "model", "model, no probabilities")
AMPLE_ESS, MOST_WIDTH, LEAST_COVERAGE, MOST_WINNERS = 500, 1.5, 0.9, 0.1
_FIGURES = "v_target", "v_target_low", "v_target_high", "ess"


def measure(problem: Problem, seed: int, logs: int, fits: int) -> pd.DataFrame:
    """A row for each log, target and estimator. DR and WDR keep a Q model until the next fit."""
    rows, direct = [], {}
    for number in range(logs):
        batch = jaxrl.SampleBatch(problem.simulate(np.random.default_rng([seed, number])))
        bare, key = batch.replace(action_prob=None, action_logp=None), jax.random.key(number)
        model = None
        for target, (policy, truth) in problem.targets.items():
            runs = {}
            if number % (logs // fits) == 0:
                direct[target] = ope.DirectMethod(policy, GAMMA).train(batch, key)[0]
                model = model or ope.ModelBased(policy, GAMMA).train(batch, key)[0]
                model = model.replace(policy=policy)
                pairs = (direct[target], batch), (model, batch), (model, bare)
                runs = dict(zip(MODELLED, pairs, strict=True))
            weighted = (
                ope.ImportanceSampling(policy, GAMMA),
                ope.WeightedImportanceSampling(policy, GAMMA),
                ope.DoublyRobust(policy, GAMMA, direct[target].q_model),
                ope.WeightedDoublyRobust(policy, GAMMA, direct[target].q_model),
            )
            runs |= {name: (x, batch) for name, x in zip(WEIGHTED, weighted, strict=True)}
            for name, (estimator, read) in runs.items():
                results = estimator.estimate(read, key)
                figures = {x: float(results[x]) for x in _FIGURES}
                rows.append(figures | {"target": target, "estimator": name, "truth": truth})
    return pd.DataFrame(rows).eval("""
        holds = v_target_low <= truth <= v_target_high
        width = v_target_high - v_target_low
    """)


def intervals(name: str, problem: Problem, table: pd.DataFrame) -> bool:
    """Prints a row for each target. The oracle's width is 3.92 deviations of the estimates."""
    met = []
    for target, rows in table.groupby("target", sort=False):
        ess, cells = rows["ess"].median(), []
        errors = rows.groupby("estimator")["v_target"].std()  # too few fits show a model's own
        for method in (*WEIGHTED, *MODELLED):
            own, label = rows[rows["estimator"] == method], f"{method} on {name}, {target}:"
            if method in WEIGHTED:
                cells.append(f"{own['holds'].mean():.0%}")
                met.append(meets(f"{label} coverage", own["holds"].mean(), least=LEAST_COVERAGE))
            else:
                cells.append(f"{own['holds'].sum()} of {len(own)}")
            if problem.is_covered and ess > AMPLE_ESS and method != MODELLED[-1]:
                width = own["width"].median() / (
                    3.92 * errors[method if method in WEIGHTED else "WIS"]
                )
                cells[-1] += f", {width:.2f}"
                met.append(meets(f"{label} width", width, most=MOST_WIDTH))
        print(f"| {name} | {target} | {ess:,.0f} | {' | '.join(cells)} |", flush=True)
    pooled = table.groupby("estimator")["holds"].mean()  # as the fits for one target are few
    met += [meets(f"{x} on {name}: coverage", pooled[x], least=LEAST_COVERAGE) for x in MODELLED]
    return all(met)


def winners(seed: int, logs: int) -> bool:
    """Of one-step policies that all have the logs' value, as every action pays the same."""
    rng, met = np.random.default_rng(seed), []
    print("\n| mean reward | candidates | logs with a winner | with one said to beat the logs |")
    print("|--:|--:|--:|--:|")
    for mean, count in (0.5, 2), (0.5, 6), (0.005, 2), (0.005, 6):
        policies = {str(i): Table(rng.dirichlet(np.ones(6), 1)) for i in range(count)}
        calls = []
        for number in range(logs):
            rows = {"obs": np.zeros(4000, int), "actions": rng.integers(0, 6, 4000)}
            rows |= {"rewards": 1.0 * (rng.random(4000) < mean), "action_prob": [1 / 6] * 4000}
            result = ope.compare(jaxrl.SampleBatch(rows), policies, 1.0, ["wis"], seed=number)
            calls.append((result.winner is not None, bool(result.beat_logs)))
        shares = np.mean(calls, axis=0)
        print(f"| {mean} | {count} | {shares[0]:.1%} | {shares[1]:.1%} |", flush=True)
        met.append(meets(f"False winners among {count}", shares.max(), most=MOST_WINNERS))
    return all(met)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="The defaults were chosen on 100.")
    parser.add_argument("--logs", type=int, default=100)
    parser.add_argument("--fits", type=int, default=5, help="How many logs get fitted models.")
    parser.add_argument("--parts", nargs="+", default=[*problems(0), "winners"])
    options = parser.parse_args()

    names = "ess", *WEIGHTED, *MODELLED
    print(f"| problem | target | {' | '.join(names)} |\n|---|---|{'--:|' * len(names)}")
    met = [
        intervals(name, problem, measure(problem, options.seed, options.logs, options.fits))
        for name, problem in problems(options.seed).items()
        if name in options.parts
    ]
    met += [winners(options.seed, options.logs)] if "winners" in options.parts else []
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
