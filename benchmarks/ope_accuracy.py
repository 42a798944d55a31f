"""How well `compare` ranks and values policies whose truths are simulated. A miss exits with 1."""

import argparse
import functools
import itertools
import json
import math
import sys
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import ope_cases
from benchmarks.timing import meets
from jaxrl import ope

RECOMMENDED = "recommended"
VARIANTS = {
    "wis, whole episodes": functools.partial(ope.WeightedImportanceSampling, per_decision=False),
    "wis, fitted behaviour": functools.partial(
        ope.WeightedImportanceSampling, behavior=ope.FittedBehavior()
    ),
}
_IF_UNDEFINED = {"spearman": 0, "normalized_regret": 1, "absolute_error": math.inf}


def measure(
    case: ope_cases.Case, estimators: list[str] | None
) -> tuple[pd.DataFrame, dict[str, float]]:
    """A row for each candidate and estimator, and counts for the whole case."""
    compare = functools.partial(ope.compare, case.logs, case.candidates, ope_cases.GAMMA)
    default, truths = compare(estimators, truth=case.truths), case.truths
    chosen = default.table.query("recommended").assign(estimator=RECOMMENDED)
    variants = [] if estimators else [compare(VARIANTS, truth=truths).table]
    table = pd.concat([chosen, default.table, *variants])
    fits = [x["estimates"]["fqe"] for x in default.summary["policies"] if "fqe" in x["estimates"]]
    gaps = [
        (*default.difference(a, b)[1:], truths[a] - truths[b])
        for a, b in itertools.combinations(default.ranking, 2)
    ]
    counts = {
        "fits": len(fits),
        "settled": sum(x["converged"] for x in fits),
        "pairs": len(gaps),
        "held": sum(low <= gap <= high for low, high, gap in gaps),
        "decided": sum(low > 0 for low, _, _ in gaps),
        "reversed": sum(low > 0 > gap for low, _, gap in gaps),
    }
    return table, counts


def score(rows: pd.DataFrame) -> dict[str, float]:
    """Of one estimator on one case. Errors and widths are shares of the truths' spread."""
    scores = ope.score_ranking(rows["v_target"].to_numpy(), rows["truth"].to_numpy())
    spearman, regret, error = (
        float(np.nan_to_num(scores[x], nan=worst, posinf=math.inf))
        for x, worst in _IF_UNDEFINED.items()
    )
    spread = np.ptp(rows["truth"])
    return {
        "spearman": spearman,
        "regret": regret,
        "error": error / spread,
        "width": (rows["v_target_high"] - rows["v_target_low"]).median() / spread,
        "coverage": rows["truth"].between(rows["v_target_low"], rows["v_target_high"]).mean(),
        "trusted": rows["trusted"].mean(),
    }


def report(task: str, tables: list[pd.DataFrame], counts: pd.Series) -> bool:
    """Prints a row for each estimator, and says whether the targets are met."""
    met = []
    for name in tables[0]["estimator"].unique():
        scores = pd.DataFrame(score(x[x["estimator"] == name]) for x in tables)
        median, mean = scores.median(), scores.mean()
        cells = [f"{median[x]:.2f}" for x in ("spearman", "regret", "error", "width")]
        cells += [f"{mean[x]:.0%}" for x in ("coverage", "trusted")]
        print(f"| {task} | {name} | {' | '.join(cells)} |", flush=True)
        met.append(meets(f"{task}: the coverage of {name}", mean["coverage"], least=0.9))
        if name == RECOMMENDED:
            met.append(meets(f"{task}: Spearman", median["spearman"], least=0.95))
            met.append(meets(f"{task}: regret", median["regret"], most=0.02))
            met.append(meets(f"{task}: the width", median["width"], most=1 / 3))
    print(f"{task}: {counts.to_dict()}", file=sys.stderr)
    settled = counts["settled"] / counts["fits"] if counts["fits"] else 1
    return meets(f"{task}: the share on which fitted Q settles", settled, least=0.9) and all(met)


def main() -> None:
    parser, tasks = argparse.ArgumentParser(description=__doc__), ope_cases.REPORTED
    parser.add_argument("--tasks", nargs="+", choices=tasks | ope_cases.TUNING, default=list(tasks))
    parser.add_argument("--estimators", nargs="+", help="The default is all, and two variants.")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--runs", type=Path, default=Path("runs/ope"), help="Keeps the policies.")
    parser.add_argument("--details", help="A file to which each case's figures are added, as JSON.")
    options = parser.parse_args()

    print("| task | estimator | Spearman | regret@1 | error | width | coverage | trusted |")
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    met = []
    for task in options.tasks:
        numbers = range(len(ope_cases.LOGGING_RUNS))
        cases = (ope_cases.case(task, options.seed, x, options.runs) for x in numbers)
        tables, counts = zip(*(measure(x, options.estimators) for x in cases), strict=True)
        met.append(report(task, list(tables), pd.DataFrame(counts).sum()))
        if options.details:
            with open(options.details, "a", encoding="utf-8") as file:
                rows = [x.to_dict("records") for x in tables]
                print(json.dumps({"task": task, "cases": rows, "counts": counts}), file=file)
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
