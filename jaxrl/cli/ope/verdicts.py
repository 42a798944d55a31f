"""Judges each estimate, in plain words, and ranks the policies by the soundest estimator."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from jaxrl import ope
from jaxrl.cli.ope.estimation import METHODS, WITH_WEIGHTS, Results
from jaxrl.cli.ope.inputs import Study

USABLE, MODELLED, UNTRUSTED = "usable", "rests on a model", "do not trust"

LEAST_ESS = 100
MOST_NOVELTY = 0.1
_LEAST_EPISODES = 20
_MOST_CUT_SHORT = 0.05  # of the episodes

_Figures = dict[str, Any]


def summarize(study: Study, results: Results) -> dict[str, Any]:
    """What the command prints and reports. A number that is not finite is None."""
    rows: list[_Figures] = [
        {
            "policy": name,
            "truth": study.truths[name] if study.truths else None,
            "estimates": _judge(study, results.figures[name], results.wrong_ratios.get(name)),
        }
        for name in study.policies
    ]
    methods = [name for name in METHODS if name in rows[0]["estimates"]]
    values = {x: [row["estimates"][x]["v_target"] for row in rows] for x in methods}
    sound = [x for x in methods if not any(row["estimates"][x]["warnings"] for row in rows)]
    # Where none is sound, weights say next to nothing, while a model often still ranks well.
    chosen = (sound or sorted(methods, key=WITH_WEIGHTS.__contains__))[0]
    truths = [row["truth"] for row in rows]
    scores = {x: ope.score_ranking(values[x], truths) for x in methods} if study.truths else None
    rows = [rows[i] for i in ope.rank(values[chosen]).tolist()]
    summary = {
        "command": "ope",
        "logs": study.source,
        "rows": study.batch.count,
        "episodes": len(study.lengths),
        "horizon": int(study.lengths.max()),
        "gamma": study.gamma,
        "deterministic": study.deterministic,
        "v_behavior": rows[0]["estimates"][chosen]["v_behavior"],
        "estimators": methods,
        "ranked_by": chosen,
        "policies": rows,
        "scores": jax.tree.map(float, scores),
        "notes": [*_notes(study, results, rows, chosen), *study.notes],
    }
    return _without_infinities(summary)


def _judge(study: Study, figures: dict[str, _Figures], ratio: float | None) -> dict[str, _Figures]:
    judged: dict[str, _Figures] = {}
    for method in (name for name in METHODS if name in figures):
        own = figures[method]
        warnings = list(_of_any(study, own))
        if method in WITH_WEIGHTS:
            warnings += _of_weights(study, own, ratio)
        else:
            witnesses = [x for x in judged.values() if x["verdict"] == USABLE]
            warnings += _of_models(study, own, figures.get("model"), witnesses)
        is_direct = method in WITH_WEIGHTS and study.has_probabilities
        verdict = UNTRUSTED if warnings else USABLE if is_direct else MODELLED
        judged[method] = own | {"verdict": verdict, "warnings": warnings}
    return judged


def _of_any(study: Study, own: _Figures) -> Iterator[str]:
    rewards, value = np.asarray(study.batch["rewards"]), own["v_target"]
    span = np.sum(study.gamma ** np.arange(study.lengths.max()))
    low, high = min(rewards.min(), 0) * span, max(rewards.max(), 0) * span
    if not math.isfinite(value):
        yield "The estimate is not a finite number."
    elif own["v_target_high"] < 1.01 * low or own["v_target_low"] > 1.01 * high:
        yield f"Rewards like those logged allow only values from {low:.4g} to {high:.4g}."


def _of_weights(study: Study, own: _Figures, ratio: float | None) -> Iterator[str]:
    count = len(study.lengths)
    if count < LEAST_ESS:
        yield f"The logs have {count} episodes, and a reliable interval takes {LEAST_ESS}."
    if not own["ess"] >= (LEAST_ESS if count >= LEAST_ESS else count / 2) - 0.01:
        yield (
            f"The effective sample size is {own['ess']:.3g} of {count:,} episodes. The policy is "
            "too far from the logs, so a few of them decide the estimate and its interval."
        )
    elif ratio is not None:
        yield (
            f"The probability ratios of single steps average {ratio:.5g}, and should average 1. "
            "The policy takes actions that the logs never do, or their probabilities are wrong."
        )
    if study.unfinished > _MOST_CUT_SHORT * count:
        yield "Many episodes were cut short, and their missing rewards count as 0."


def _of_models(
    study: Study, own: _Figures, simulated: _Figures | None, witnesses: list[_Figures]
) -> Iterator[str]:
    if len(study.lengths) < _LEAST_EPISODES:
        yield f"The logs have only {len(study.lengths)} episodes to learn from and start from."
    if study.unexplained > _MOST_CUT_SHORT * len(study.lengths):
        yield (
            "Many episodes end early, and the logs do not say whether they terminated. A model "
            "assumes that they would have gone on. Add a terminateds or truncateds column."
        )
    if simulated and simulated["novelty"] > MOST_NOVELTY:
        yield (
            f"In simulation, the policy spends {simulated['novelty']:.0%} of its time where the "
            "logs say little, so a model has to guess."
        )
    if not own.get("converged", True):
        yield "Fitted Q evaluation had not settled when training ended. Try more --updates."
    for other in witnesses[:1]:
        # At three standard errors. One 95% interval in 20 would contradict a perfect model.
        slack = (other["v_target_high"] - other["v_target_low"]) / 4
        low, high = other["v_target_low"] - slack, other["v_target_high"] + slack
        if own["v_target_low"] > high or own["v_target_high"] < low:
            yield "It contradicts the estimate with importance weights, which has enough data."


def _notes(study: Study, results: Results, rows: list[_Figures], chosen: str) -> Iterator[str]:
    estimates, methods = [row["estimates"][chosen] for row in rows], rows[0]["estimates"].keys()
    if any(x["warnings"] for x in estimates):
        yield "No estimator can be trusted on every policy, so treat the ranking as a guess."
    elif len(rows) > 1 and estimates[0]["v_target_low"] <= estimates[1]["v_target_high"]:
        yield "The intervals of the first two policies overlap, so either may be the better."
    if "model" in methods:
        yield (
            "The model-based interval shows how the ensemble's members differ, and not an error "
            "that they share. Rely on its order of the policies more than on its values."
        )
    if "fqe" in methods:
        yield "The fitted Q interval shows how the starts differ, and nothing of the model's error."
    if results.left_out:
        yield f"The estimators with weights were left out. {results.left_out}"
    elif not study.has_probabilities and methods & WITH_WEIGHTS:
        yield (
            "The logs have no action probabilities, so weights come from a policy that was fitted "
            "to them. That misleads if several policies made the logs, or one that saw more."
        )
    if study.unfinished:
        yield (
            f"{study.unfinished:,} of the episodes end early without terminating. Estimators with "
            "weights count nothing after that, and the models carry on to the horizon. If they "
            "did terminate, say so in a terminateds column."
        )
    if "diverged" in study.batch and (count := int(np.count_nonzero(study.batch["diverged"]))):
        yield f"The simulation diverged in {count:,} of the episodes, which ended there."


def _without_infinities(value: Any) -> Any:
    """JSON has no NaN or infinity. Unlike `jax.tree.map`, this keeps the order of the keys."""
    if isinstance(value, dict):
        return {name: _without_infinities(x) for name, x in value.items()}
    if isinstance(value, list):
        return list(map(_without_infinities, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value
