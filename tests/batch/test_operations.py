import collections

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import jaxrl
from jaxrl import MultiAgentBatch, SampleBatch, concat_samples
from tests.logs.samples import assert_holds, lengths, log, take, without
from tests.toys import Constant, Point, Reach

LOG, KEY = log(), jax.random.key(0)
BATCH = SampleBatch(LOG)


def test_selecting_rows():
    for rows in (slice(2, 5), slice(-2, None), np.array([8, 0, -1]), LOG["rewards"] > 0):
        assert_holds(BATCH[rows], take(LOG, rows))
    assert_holds(jax.jit(lambda batch: batch.slice(1, 4))(BATCH), take(LOG, slice(1, 4)))
    with pytest.raises(IndexError, match="out of range"):
        BATCH[np.array([9])]
    with pytest.raises(TypeError, match="a slice"):
        BATCH[3]


def test_shuffling_keeps_rows_whole():
    shuffled = jax.jit(SampleBatch.shuffle)(BATCH, KEY)
    order = np.lexsort((shuffled["t"], shuffled["eps_id"]))
    assert order.tolist() != list(range(9))
    assert_holds(shuffled[order], LOG)


def test_minibatches_hold_every_row_once():
    assert [len(part) for part in BATCH.minibatches(4)] == [4, 4, 1]
    assert_holds(concat_samples(BATCH.minibatches(4)), LOG)
    assert_holds(concat_samples(BATCH.minibatches(4, KEY)), BATCH.shuffle(KEY))
    with pytest.raises(ValueError, match="at least 1"):
        BATCH.minibatches(0)


@pytest.mark.parametrize("lacks", [(), ("eps_id",), ("eps_id", "t"), ("t", "terminateds")])
def test_splitting_by_episode(lacks):
    parts = SampleBatch(without(LOG, *lacks)).split_by_episode()
    assert [len(part) for part in parts] == [3, 1, 5]
    assert_holds(concat_samples(parts), without(LOG, *lacks))


def test_splitting_puts_rows_in_order():
    parts = BATCH[::-1].split_by_episode()
    assert [part["t"].tolist() for part in parts] == [[0, 1, 2, 3, 4], [0], [0, 1, 2]]
    assert BATCH[:0].split_by_episode() == []


@pytest.mark.parametrize("lacks", [(), ("t",)])
def test_separate_collections_stay_apart(lacks):
    batch = SampleBatch(without(LOG, *lacks))
    assert lengths(batch[:-1].concat(batch, batch)) == [3, 1, 4, 3, 1, 5, 3, 1, 5]


def test_an_episode_goes_on_from_one_unroll_to_the_next():
    env = jaxrl.Environment(Point(), Reach(), time_limit=0.5)
    carry, first = jaxrl.unroll(env, Constant(), jaxrl.Carry.start(env, KEY, 2), KEY, 3)
    _, second = jaxrl.unroll(env, Constant(), carry, KEY, 3)
    for concat in (concat_samples, jax.jit(concat_samples)):
        assert lengths(concat([first, second])) == [5, 5, 1, 1]


def test_a_rollout_keeps_a_tuple_of_observations():
    Seen = collections.namedtuple("Seen", "near far")

    class Pair(Reach):
        def get_observation(self, physics):
            return Seen(jnp.zeros(2), jnp.ones(3))

    batch = jaxrl.rollout(jaxrl.Environment(Point(), Pair()), Constant(), KEY, 2, 4)
    joined = batch.replace(rewards=np.zeros((2, 4))).concat(batch)
    assert joined["obs"].far.shape == (16, 3)
    assert joined.to_arrow()["obs"].type.names == ["near", "far"]


def test_batches_that_differ_are_not_joined():
    with pytest.raises(ValueError, match="Batch 1 lacks t, unlike batch 0"):
        BATCH.concat(SampleBatch(without(LOG, "t")))
    with pytest.raises(ValueError, match=r"obs with the shape \(3,\)"):
        BATCH.concat(BATCH.replace(obs=np.zeros((9, 3))))
    assert (len(concat_samples([])), len(SampleBatch({}).concat(BATCH))) == (0, 9)


def test_small_accessors():
    batch = SampleBatch({"obs": {"x": np.eye(2)}, "rewards": [1.0, 2.0]})
    assert [(row["obs"]["x"].tolist(), row["rewards"]) for row in batch.rows()] == [
        ([1, 0], 1),
        ([0, 1], 2),
    ]
    assert (batch.size_bytes(), batch.env_steps(), batch.agent_steps()) == (24, 2, 2)
    assert batch.columns(["rewards"])[0] is batch["rewards"]


@pytest.mark.parametrize("form", ["pandas", "arrow"])
@pytest.mark.parametrize("rows", [9, 0])
def test_to_a_table_and_back(form, rows):
    obs = {
        "grid": np.arange(54).reshape(9, 2, 3),
        "arm": {"joint_0": LOG["t"], "tip_1": LOG["obs"]},
    }
    extras = {"obs": obs, "actions": LOG["obs"][:, :1], "h_0": LOG["t"], "logits": LOG["obs"]}
    batch = BATCH.replace(**extras)[:rows]
    again = getattr(SampleBatch, f"from_{form}")(getattr(batch, f"to_{form}")())
    assert jax.tree.map(lambda x: x.dtype, dict(again)) == jax.tree.map(
        lambda x: x.dtype, dict(batch)
    )
    assert_holds(again, batch)


def test_the_tables_layouts():
    assert BATCH.to_pandas()[["obs_0", "obs_1"]].to_numpy().tolist() == LOG["obs"].tolist()
    assert BATCH.to_arrow()["obs"].to_pylist() == LOG["obs"].tolist()


def test_a_users_table():
    columns = {"state": list(LOG["obs"]), "eps_id": [*"aaabccccc"], "note": ["x"] * 9}
    for convert, table in [
        (SampleBatch.from_pandas, pd.DataFrame),
        (SampleBatch.from_arrow, pa.table),
    ]:
        with pytest.warns(UserWarning, match="note"):
            batch = convert(table(columns), columns={"obs": "state"})
        assert_holds(batch, {"obs": LOG["obs"]})
        assert lengths(batch) == [3, 1, 5]


def team():
    """The rewards are 10 times the step of the environment. "odd" acts at every other one."""
    rows = BATCH.replace(rewards=10.0 * np.arange(9))
    return MultiAgentBatch({"all": rows, "odd": rows[1::2][::-1]}, env_steps=9)


def steps(batch):
    return {name: (rows["rewards"] / 10).tolist() for name, rows in batch.policy_batches.items()}


def test_a_multi_agent_batch_is_a_pytree():
    batch = jax.jit(lambda x: x)(team())
    assert (len(batch), batch.env_steps(), batch.agent_steps()) == (9, 9, 13)
    assert batch.size_bytes() == BATCH.size_bytes() * 13 // 9
    with pytest.raises(KeyError, match="Did you mean 'odd'"):
        batch["od"]


def test_the_agents_of_a_step_stay_together():
    assert steps(team().slice(2, 6)) == {"all": [2, 3, 4, 5], "odd": [3, 5]}
    assert [steps(x)["odd"] for x in team().split_by_episode()] == [[1], [3], [5, 7]]
    parts = team().minibatches(4, KEY)
    assert [len(part) for part in parts] == [4, 4, 1]
    for part in map(steps, parts):
        assert part["odd"] == [step for step in part["all"] if step % 2]
    assert steps(concat_samples(parts)) == steps(team().shuffle(KEY)) != steps(team()[:])


def test_a_renumbered_episode_has_one_id_for_all_policies():
    later = MultiAgentBatch({"all": BATCH, "new": BATCH}, env_steps=9)
    joined = concat_samples([team(), later])
    assert (len(joined), lengths(joined["all"])) == (18, [3, 1, 5] * 2)
    assert joined["new"]["eps_id"].tolist() == joined["all"]["eps_id"][9:].tolist()
    assert list(concat_samples([BATCH, team()]).policy_batches) == ["all", "default_policy", "odd"]


def test_estimators_take_only_the_default_policy():
    batch = BATCH.replace(actions=LOG["obs"][:, :1])
    estimator = jaxrl.ope.ImportanceSampling(Constant(), 0.9)
    only = MultiAgentBatch({"default_policy": batch}, 9)
    assert estimator.estimate(only) == estimator.estimate(batch)
    with pytest.raises(ValueError, match=r"\['all', 'odd'\]"):
        estimator.estimate(team())


def test_a_frames_named_index_is_kept():
    assert_holds(SampleBatch.from_pandas(BATCH.to_pandas().set_index(["eps_id", "t"])), LOG)


def test_removing_a_column():
    assert set(BATCH.replace(t=None)) == set(LOG) - {"t"}


def test_episodes_that_only_the_shape_marks_are_not_joined():
    batch = SampleBatch({"rewards": np.ones((2, 3))})
    with pytest.raises(ValueError, match="run together"):
        batch.concat(batch)
