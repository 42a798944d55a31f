"""The starts of episodes against dm_control's."""

import jax
import numpy as np
import pytest
from dm_control.suite import quadruped
from scipy import stats

from benchmarks import parity
from tests.suite.cases import CLASSICS, case, every_task, load
from tests.toys import keys

COUNTS = {"dog": 300, "humanoid_CMU": 300, "quadruped": 150}  # where dm_control's resets are slow
WITHOUT_CONTACT = ["ball_in_cup", "finger", "humanoid", "humanoid_CMU", "manipulator", "stacker"]


def starts(domain, task, count):
    """Our first states, and their observations."""
    state, first = jax.vmap(load(domain, task).reset)(keys(count))
    return state, first.observation


def their_starts(theirs, count, drawn):
    rows = []
    for _ in range(count):
        observation = theirs.reset().observation
        rows.append((parity.snapshot(theirs, drawn), observation))
    return map(parity.stack, zip(*rows, strict=True))


def snapshots(physics, drawn):
    fields = {name: getattr(physics.data, name) for name in parity.STATE}
    return jax.device_get(fields | {name: getattr(physics.model, name) for name in drawn})


def features(rows, observations):
    """Columns to compare, by name. The observations show how the fields vary together."""
    columns = {name: x for name, x in rows.items() if x.size and name != "qacc_warmstart"}
    if "hfield_data" in rows:
        columns["hfield_data"] = rows["hfield_data"][:, ::397]
    if "wrap_prm" in rows:
        columns["cosine"] = (rows["wrap_prm"][:, :2] * rows["wrap_prm"][:, 2:]).sum(axis=1)
    columns |= {f"observation.{name}": x for name, x in observations.items()}
    # Rounded, because a cheetah at rest differs from another only in noise.
    return {k: np.round(np.asarray(x, float).reshape(len(x), -1), 4) for k, x in columns.items()}


def gap(ours, theirs):
    """The Kolmogorov-Smirnov statistic of two samples of one size."""
    both = np.concatenate([ours, theirs])
    ranks = [np.searchsorted(np.sort(sample), both, side="right") for sample in (ours, theirs)]
    return np.abs(ranks[0] - ranks[1]).max() / len(ours)


def at_target(observations):
    offsets = np.subtract(observations["object_pos"], observations["target_pos"])
    return np.linalg.norm(offsets[:, :2], axis=1) < 1e-5


@every_task(quick=[*CLASSICS, ("cartpole", "balance"), ("manipulator", "insert_peg")])
def test_starts(domain, task):
    theirs, count = parity.load_reference(domain, task), COUNTS.get(domain, 1000)
    drawn, (state, observations) = parity.drawn_fields(theirs), starts(domain, task, count)
    assert not state.physics.data.time.any()
    assert not state.diverged.any()
    if domain in WITHOUT_CONTACT:
        touching = np.asarray(state.physics.data.ncon) > 0
        if task.startswith("insert"):  # a prop fits its receptacle exactly
            touching &= ~at_target(observations)
        assert not touching.any()

    rows = snapshots(state.physics, drawn)
    ours, expected = features(rows, observations), features(*their_starts(theirs, count, drawn))
    columns = sum(x.shape[1] for x in ours.values())
    largest = stats.kstwobign.isf(1e-3 / columns) * np.sqrt(2 / count)
    for name, values in ours.items():
        assert max(map(gap, values.T, expected[name].T)) < largest, name

    observations = jax.device_get(observations)
    for i in range(20):
        parity.impose(theirs, {name: x[i] for name, x in rows.items()})
        for name, value in theirs.task.get_observation(theirs.physics).items():
            np.testing.assert_allclose(observations[name][i], value, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    "task",
    [
        case(task, quick=task == "insert_peg")
        for task in ("bring_ball", "bring_peg", "insert_ball", "insert_peg")
    ],
)
def test_how_often_a_prop_starts_in_the_hand_or_at_the_target(task):
    """These are too rare for the test above. A rejected throw leaves its speed to them."""

    def counts(observations):
        offsets = np.subtract(observations["object_pos"], observations["hand_pos"])
        held = np.abs(np.linalg.norm(offsets[:, :2], axis=1) - 0.065) < 1e-5
        placed = at_target(observations)
        moving = np.asarray(observations["object_vel"])[:, 0] != 0
        kinds = [held & moving, held & ~moving, placed & moving, placed & ~moving, ~held & ~placed]
        return np.sum(kinds, axis=1)

    _, expected = their_starts(parity.load_reference("manipulator", task), 1000, drawn=())
    table = np.array([counts(starts("manipulator", task, 1000)[1]), counts(expected)])
    assert stats.chi2_contingency(table).pvalue > 1e-3, table


@pytest.mark.parametrize(
    "task", [case(x, quick=x == "escape") for x in ("walk", "escape", "fetch")]
)
def test_a_quadruped_starts_at_the_height_that_dm_control_finds(task):
    theirs = parity.load_reference("quadruped", task)
    state, _ = starts("quadruped", task, COUNTS["quadruped"])
    rows = snapshots(state.physics, parity.drawn_fields(theirs))
    for i, qpos in enumerate(rows["qpos"][:30].astype(float)):
        parity.impose(theirs, {name: x[i] for name, x in rows.items()})
        quadruped._find_non_contacting_height(theirs.physics, qpos[3:7], *qpos[:2])
        assert qpos[2] == pytest.approx(theirs.physics.data.qpos[2], abs=2e-6)
