"""Verdicts and their reasons: numbers under `jit`, and sentences outside it."""

import enum
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

Results = dict[str, jax.Array]
"""An estimate, with its interval and its verdict, by name."""

VERDICTS = UNTRUSTED, MODELLED, USABLE = "do not trust", "rests on a model", "usable"

LEAST_ESS = 100
LEAST_EPISODES = 20  # for a model
MOST_NOVELTY = 0.1


class Reason(enum.IntFlag):
    """A reason not to trust an estimate. `Reason(int(results["reasons"]))` has all that apply."""

    NOT_FINITE = enum.auto()
    OUT_OF_RANGE = enum.auto()
    SAME_REWARDS = enum.auto()
    FEW_EPISODES = enum.auto()
    LOW_ESS = enum.auto()
    MISSING_WEIGHT = enum.auto()
    EXCESS_WEIGHT = enum.auto()
    DETERMINISTIC_LOGS = enum.auto()
    UNTRIED_ACTIONS = enum.auto()
    NO_REWARDS = enum.auto()
    NOVEL = enum.auto()
    UNSETTLED = enum.auto()
    UNCHECKED = enum.auto()
    CONTRADICTED = enum.auto()
    BEYOND_LOGS = enum.auto()


_SENTENCES = {
    Reason.NOT_FINITE: "The estimate is not a finite number.",
    Reason.OUT_OF_RANGE: "The estimate lies beyond what rewards like those logged allow.",
    Reason.SAME_REWARDS: (
        "Every logged reward is the same, so nothing shows how far others could differ. Give the "
        "range of the rewards."
    ),
    Reason.FEW_EPISODES: "The logs have only {episodes:,.0f} episodes.",
    Reason.LOW_ESS: (
        "The effective sample size is {ess:.3g} of {episodes:,.0f} episodes. The policy is too far "
        "from the logs, or too few of them reach the horizon."
    ),
    Reason.MISSING_WEIGHT: (
        "The probability ratios of single steps average {mean_ratio:.5g}, and the episodes' "
        "weights {mean_weight:.3g}. Both should average 1. The policy takes actions that the logs "
        "never do, or the probabilities are wrong."
    ),
    Reason.EXCESS_WEIGHT: (
        "The probability ratios of single steps average {mean_ratio:.5g}, and should average 1. "
        "The logs' or the policy's probabilities are wrong."
    ),
    Reason.DETERMINISTIC_LOGS: (
        "Continuous actions are logged with a probability of exactly 1, as a deterministic "
        "policy's are, and their ratios do not average 1. So there are no importance weights."
    ),
    Reason.UNTRIED_ACTIONS: "The policy makes choices that the logs never do.",
    Reason.NO_REWARDS: (
        "No reward was logged for what the policy does, so the logs give only a bound on its value."
    ),
    Reason.NOVEL: (
        "In simulation, the policy spends {novelty:.0%} of its time where the logs say little, so "
        "the model has to guess."
    ),
    Reason.UNSETTLED: "Fitted Q evaluation had not settled when training ended. Try more updates.",
    Reason.UNCHECKED: (
        "Only importance weights can check a Q model, or a simulation of a policy with a memory, "
        "and here they cannot."
    ),
    Reason.BEYOND_LOGS: "Episodes are cut off, and none reaches the horizon. Give a shorter one.",
    Reason.CONTRADICTED: "It contradicts the estimate with importance weights.",
}


def reasons(conditions: Mapping[Reason, ArrayLike]) -> jax.Array:
    """The flags of those that hold, as `results["reasons"]` has them."""
    flags = (jnp.where(holds, int(reason), 0) for reason, holds in conditions.items())
    return sum(flags, jnp.zeros((), jnp.int32)).astype(jnp.int32)


def explain(results: Mapping[str, ArrayLike]) -> tuple[str, list[str]]:
    """The verdict on one estimate, and a sentence for each reason not to trust it."""
    figures = {k: np.asarray(x).item() for k, x in results.items() if np.size(x) == 1}
    sentences = [_SENTENCES[x].format_map(figures) for x in Reason(int(figures["reasons"]))]
    return VERDICTS[int(figures["verdict"])], sentences
