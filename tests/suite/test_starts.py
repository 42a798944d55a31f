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
    columns = {name: x for name, x in rows.items() if name != "qacc_warmstart"}
    if "hfield_data" in rows:
        columns["hfield_data"] = rows["hfield_data"][:, ::397]
    if "wrap_prm" in rows:
        columns["cosine"] = (rows["wrap_prm"][:, :2] * rows["wrap_prm"][:, 2:]).sum(axis=1)
    columns |= {f"observation.{name}": x for name, x in observations.items()}
    # Rounded, because a cheetah at rest differs from another only in noise.
    return {k: np.round(np.asarray(x, float).reshape(len(x), -1), 4) for k, x in columns.items()}


@every_task(quick=[*CLASSICS, ("cartpole", "balance"), ("manipulator", "bring_peg")])
def test_starts(domain, task):
    theirs, count = parity.load_reference(domain, task), COUNTS.get(domain, 1000)
    drawn, (state, observations) = parity.drawn_fields(theirs), starts(domain, task, count)
    assert not state.physics.data.time.any()
    assert not state.diverged.any()
    assert domain not in WITHOUT_CONTACT or not state.physics.data.ncon.any()

    rows = snapshots(state.physics, drawn)
    ours, expected = features(rows, observations), features(*their_starts(theirs, count, drawn))
    columns = sum(x.shape[1] for x in ours.values())
    for name, values in ours.items():
        differ = (values != expected[name]).any(axis=0)
        if differ.any():
            same = stats.ks_2samp(values[:, differ], expected[name][:, differ], method="asymp")
            assert same.pvalue.min() > 1e-3 / columns, name

    observations = jax.device_get(observations)
    for i in range(20):
        parity.impose(theirs, {name: x[i] for name, x in rows.items()})
        for name, value in theirs.task.get_observation(theirs.physics).items():
            np.testing.assert_allclose(observations[name][i], value, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    "task",
    [
        case(task, quick=task == "bring_peg")
        for task in ("bring_ball", "bring_peg", "insert_ball", "insert_peg")
    ],
)
def test_how_often_a_prop_starts_in_the_hand_or_at_the_target(task):
    """These are too rare for the test above. A rejected throw leaves its speed to them."""

    def counts(observations):
        prop, hand, target = (
            np.asarray(observations[f"{name}_pos"])[:, :2] for name in ("object", "hand", "target")
        )
        in_hand = np.abs(np.linalg.norm(prop - hand, axis=1) - 0.065) < 1e-5
        at_target = np.linalg.norm(prop - target, axis=1) < 1e-5
        moving = np.asarray(observations["object_vel"])[:, 0] != 0
        kinds = [in_hand & moving, in_hand & ~moving, at_target & moving, at_target & ~moving]
        return np.sum([*kinds, ~in_hand & ~at_target], axis=1)

    _, expected = their_starts(parity.load_reference("manipulator", task), 1000, drawn=())
    table = np.array([counts(starts("manipulator", task, 1000)[1]), counts(expected)])
    print(table)
    assert stats.chi2_contingency(table[:, table.any(axis=0)]).pvalue > 1e-3, table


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
