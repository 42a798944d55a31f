"""What a log's values must be, for any estimate from it to mean something."""

from collections.abc import Mapping

import jax
import numpy as np

from jaxrl._core.types import PyTree
from jaxrl.batch import conversion, episodes, runs, schema
from jaxrl.tables import choices
from jaxrl.tables.errors import RowError, refuse

_RELATIVE, _ABSOLUTE = schema.PROBABILITY_TOLERANCES


def check_values(columns: Mapping[str, PyTree]) -> None:
    """Raises `RowError` for the first fault in a known column."""
    skipped = ("eps_id", "agent_index", "action_prob")
    known = {k: x for k, x in columns.items() if k in schema.KNOWN and k not in skipped}
    for path, values in conversion.leaves(known):
        _check_numbers("/".join(path), values)
    for name in {*schema.ENDS, "diverged"} & columns.keys():
        _require(name, columns[name], np.isin(columns[name], (0, 1)), "true or false")
    if (t := columns.get("t")) is not None:
        _require("t", t, (t % 1 == 0) & (np.abs(t) < 2**31), "the number of a step")
    if {"action_logp", "action_prob"} & columns.keys():
        _check_probabilities(columns)


def check_order(index: episodes.Index) -> None:
    """Raises `RowError` for a row that cannot be where its `eps_id` and `t` put it."""
    order = np.lexsort((index.t, index.agents, index.ids)).astype(np.int32)
    follows = ~runs.changes(index.ids[order], index.agents[order])
    repeats, resumes = np.empty((2, len(order)), bool)
    repeats[order] = follows & ~runs.changes(index.t[order])
    resumes[order] = follows & runs.changes(index.parts[order]) & np.roll(index.ended[order], 1)
    refuse(repeats, lambda row: f"It repeats the eps_id and t ({index.t[row]}) of an earlier row.")
    refuse(resumes, lambda _: "Its eps_id is that of an episode which ended in another file.")


def check_spelling(columns: Mapping[str, PyTree]) -> None:
    """Raises `RowError` where one episode seems to have its id typed in two ways."""
    if (ids := columns.get("eps_id")) is None or ids.dtype != object:
        return
    (starts,) = np.nonzero(runs.changes(ids))
    ended = np.logical_or.reduceat(episodes.ended(columns, len(ids)), starts)
    first_steps = np.minimum.reduceat(columns["t"], starts) if "t" in columns else starts
    finished = set(ids[starts[ended]])
    seen: dict[str, int] = {}
    for run, label in enumerate(ids[starts]):
        twin = ids[starts[other := seen.setdefault(choices.folded(str(label)), run)]]
        if twin != label and first_steps[other] != first_steps[run] and {twin, label} - finished:
            raise RowError(
                int(starts[run]),
                f"Its eps_id is {label!r}, and an earlier row's is {twin!r}. Spell them alike or, "
                "if they are two episodes, further apart.",
            )


def check_clock(index: episodes.Index, clock: np.ndarray) -> None:
    """Raises `RowError` where an episode goes on in another file, at a time that is no later."""
    order = np.lexsort((index.t, index.agents, index.ids))
    is_early = np.empty(len(order), bool)
    follows = ~runs.changes(index.ids[order], index.agents[order])
    is_early[order] = (
        follows & runs.changes(index.parts[order]) & (clock[order] <= np.roll(clock[order], 1))
    )
    refuse(
        is_early,
        lambda _: "Its time is no later than that of a row with its eps_id in another file.",
    )


def _check_numbers(name: str, values: np.ndarray) -> None:
    with np.errstate(over="ignore"):
        kept = values.astype(jax.dtypes.canonicalize_dtype(values.dtype), copy=False)
    is_sound = np.isfinite(kept) if values.dtype.kind == "f" else kept == values
    if not is_sound.all():
        row, *place = map(int, np.unravel_index(is_sound.argmin(), values.shape))
        value = values[row, *place]
        fault = f"{value}, too large for {kept.dtype}" if np.isfinite(value) else _show(value)
        raise RowError(row, f"{name}{place or ''} is {fault}.")


def _check_probabilities(columns: Mapping[str, PyTree]) -> None:
    if "action_logp" in columns:
        with np.errstate(over="ignore"):
            prob = np.exp(columns["action_logp"].astype(np.float64))
        if "action_prob" in columns:
            _check_agreement(columns["action_prob"], columns["action_logp"], prob)
    else:
        prob = columns["action_prob"]
        usable = np.isfinite(prob) & (prob > 0)
        _require("action_prob", prob, usable, "a positive number, and there is no action_logp")
    if all(leaf.dtype.kind != "f" for leaf in jax.tree.leaves(columns["actions"])):
        _require("A discrete action's probability", prob, prob < 1 + _RELATIVE, "at most 1")


def _check_agreement(prob: np.ndarray, logp: np.ndarray, implied: np.ndarray) -> None:
    _require("action_prob", prob, ~np.isnan(prob), "a number")
    overflowed = np.isposinf(prob) & (implied > np.finfo(np.float32).max)
    refuse(
        ~np.isclose(prob, implied, _RELATIVE, _ABSOLUTE) & ~overflowed,
        lambda row: (
            f"action_prob is {prob[row]:.6g}, which contradicts action_logp: "
            f"exp({logp[row]:.6g}) is {implied[row]:.6g}."
        ),
    )


def _require(name: str, values: np.ndarray, is_sound: np.ndarray, expected: str) -> None:
    refuse(~is_sound, lambda row: f"{name} is {_show(values[row])}, not {expected}.")


def _show(value: PyTree) -> str:
    return "NaN or empty" if np.isnan(value) else f"{value:.6g}"
