"""Judges each estimate, in plain words, and ranks the policies by the soundest estimator."""

import math
from collections.abc import Iterator

import jax
import numpy as np

from jaxrl import ope
from jaxrl._core.types import Json
from jaxrl.ope import bootstrap
from jaxrl.ope.comparison.estimation import Estimates, Figures
from jaxrl.ope.comparison.inputs import Problem

USABLE, MODELLED, UNTRUSTED = "usable", "rests on a model", "do not trust"

LEAST_ESS = 100
MOST_NOVELTY = 0.1
_LEAST_EPISODES = 20
_MOST_CUT_SHORT = 0.05  # of the episodes
_GUESS = "No estimator can be trusted on every policy, so treat the ranking as a guess."
_RESAMPLES = "v_target_resamples", "v_behavior_resamples"


def summarize(
    problem: Problem, estimates: Estimates, truths: dict[str, float], notes: list[str]
) -> Json:
    """All that is shown of a comparison, with the policies from the best down."""
    methods, names = list(estimates.kinds), list(problem.policies)
    weighted = [k for k, x in estimates.kinds.items() if issubclass(x, ope.ImportanceEstimator)]
    judged = {name: _judge(problem, estimates, name, weighted) for name in names}
    values = {x: [own[x]["v_target"] for own in judged.values()] for x in methods}
    sound = [x for x in methods if not any(own[x]["warnings"] for own in judged.values())]
    # Where none is sound, weights say next to nothing, while a model often still ranks well.
    chosen = (sound or sorted(methods, key=weighted.__contains__))[0]
    ranking = [names[i] for i in ope.rank(values[chosen]).tolist()]
    best, *others = (judged[name][chosen] for name in ranking)
    # A Q model's interval shows nothing of its error, so it cannot tell two policies apart.
    is_decisive = sound and not issubclass(estimates.kinds[chosen], ope.DirectMethod)
    wins = is_decisive and all(difference(best, other)[1] > 0 for other in others)
    doubts = [] if sound else [_GUESS]
    if sound and others and not wins and best["v_target_low"] <= others[0]["v_target_high"]:
        doubts = ["The intervals of the first two policies overlap, so either may be the better."]
    scores = {x: ope.score_ranking(values[x], [*truths.values()]) for x in methods if truths}
    return {
        "rows": problem.batch.count,
        "episodes": len(problem.lengths),
        "horizon": int(problem.lengths.max()),
        "gamma": float(problem.gamma),
        "deterministic": problem.deterministic,
        "v_behavior": best["v_behavior"],
        "estimators": methods,
        "with_weights": weighted,
        "ranked_by": chosen,
        "winner": ranking[0] if wins else None,
        "policies": [
            {"policy": x, "truth": truths.get(x), "estimates": judged[x]} for x in ranking
        ],
        "scores": jax.tree.map(float, scores) or None,
        "notes": [*doubts, *_notes(problem, estimates), *dict.fromkeys(notes + problem.notes)],
    }


def difference(first: Figures, second: Figures) -> tuple[float, float, float]:
    """With its 95% interval: from paired resamples, or else all that the two intervals allow."""
    low = first["v_target_low"] - second["v_target_high"]
    high = first["v_target_high"] - second["v_target_low"]
    if all(pair := [x.get("v_target_resamples") for x in (first, second)]):
        low, high = bootstrap.interval(jax.numpy.subtract(*np.array(pair)), 0.95).tolist()
    return first["v_target"] - second["v_target"], low, high


def for_json(value: Json) -> Json:
    """Without resamples, and with None for NaN and infinity. It keeps the order of the keys."""
    if isinstance(value, dict):
        return {name: for_json(x) for name, x in value.items() if name not in _RESAMPLES}
    if isinstance(value, list):
        return list(map(for_json, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _judge(
    problem: Problem, estimates: Estimates, policy: str, weighted: list[str]
) -> dict[str, Figures]:
    figures, judged = estimates.figures[policy], dict[str, Figures]()
    novelty = max(x.get("novelty", 0) for x in figures.values())
    for method in sorted(figures, key=lambda x: x not in weighted):
        warnings = list(_of_any(problem, own := figures[method]))
        if method in weighted:
            warnings += _of_weights(problem, own, estimates.wrong_ratios.get(policy))
        else:
            usable = [x for x in judged.values() if x["verdict"] == USABLE]
            warnings += _of_models(problem, own, novelty, usable)
        is_direct = method in weighted and "action_logp" in problem.batch
        verdict = UNTRUSTED if warnings else USABLE if is_direct else MODELLED
        judged[method] = own | {"verdict": verdict, "warnings": warnings}
    return {method: judged[method] for method in figures}


def _of_any(problem: Problem, own: Figures) -> Iterator[str]:
    rewards, value = np.asarray(problem.batch["rewards"]), own["v_target"]
    span = np.sum(problem.gamma ** np.arange(problem.lengths.max()))
    low, high = min(rewards.min(), 0) * span, max(rewards.max(), 0) * span
    if not math.isfinite(value):
        yield "The estimate is not a finite number."
    elif own["v_target_high"] < 1.01 * low or own["v_target_low"] > 1.01 * high:
        yield f"Rewards like those logged allow only values from {low:.4g} to {high:.4g}."


def _of_weights(problem: Problem, own: Figures, ratio: float | None) -> Iterator[str]:
    count = len(problem.lengths)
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
    if problem.unfinished > _MOST_CUT_SHORT * count:
        yield "Many episodes were cut short, and their missing rewards count as 0."


def _of_models(
    problem: Problem, own: Figures, novelty: float, usable: list[Figures]
) -> Iterator[str]:
    if len(problem.lengths) < _LEAST_EPISODES:
        yield f"The logs have only {len(problem.lengths)} episodes to learn from and start from."
    if problem.unexplained > _MOST_CUT_SHORT * len(problem.lengths):
        yield (
            "Many episodes end early, and the logs do not say whether they terminated. A model "
            "assumes that they would have gone on. Add a terminateds or truncateds column."
        )
    if novelty > MOST_NOVELTY:
        yield (
            f"In simulation, the policy spends {novelty:.0%} of its time where the logs say "
            "little, so a model has to guess."
        )
    if not own.get("converged", True):
        yield "Fitted Q evaluation had not settled when training ended. Try more updates."
    for other in usable[:1]:
        # At three standard errors. One 95% interval in 20 would contradict a perfect model.
        slack = (other["v_target_high"] - other["v_target_low"]) / 4
        low, high = other["v_target_low"] - slack, other["v_target_high"] + slack
        if own["v_target_low"] > high or own["v_target_high"] < low:
            yield "It contradicts the estimate with importance weights, which has enough data."


def _notes(problem: Problem, estimates: Estimates) -> Iterator[str]:
    bases = {base for kind in estimates.kinds.values() for base in kind.__mro__}
    if ope.ModelBased in bases:
        yield (
            "The model-based interval shows how the ensemble's members differ, and not an error "
            "that they share. Rely on its order of the policies more than on its values."
        )
    if ope.DirectMethod in bases:
        yield "The fitted Q interval shows how the starts differ, and nothing of the model's error."
    if estimates.left_out:
        yield f"The estimators with weights were left out. {estimates.left_out}"
    elif "action_logp" not in problem.batch and ope.ImportanceEstimator in bases:
        yield (
            "The logs have no action probabilities, so weights come from a policy that was fitted "
            "to them. That misleads if several policies made the logs, or one that saw more."
        )
    if problem.unfinished:
        yield (
            f"{problem.unfinished:,} of the episodes end early without terminating. Estimators "
            "with weights count nothing after that, and the models carry on to the horizon. If "
            "they did terminate, say so in a terminateds column."
        )
    if "diverged" in problem.batch and (count := int(np.count_nonzero(problem.batch["diverged"]))):
        yield f"The simulation diverged in {count:,} of the episodes, which ended there."
