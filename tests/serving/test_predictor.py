import pickle
import re
import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from dm_env import specs
from scipy import stats

import jaxrl
from jaxrl import RLPredictor
from jaxrl.distributions import Normal
from tests.serving.policies import (
    FEATURES,
    HIGH,
    LOW,
    POLICY,
    SPEC,
    UNNAMED,
    Lookup,
    Specs,
    X,
    assert_acts_on,
    frame,
    locations,
    make_policy,
)
from tests.toys import Point, Reach

PREDICTOR = RLPredictor(POLICY)
PARTS = {"height": X[:, 2], "velocity": X[:, :2]}
BATCH = jaxrl.SampleBatch({"obs": PARTS, "actions": X, "rewards": X[:, 0]})
TABLES = {
    "plain": frame(),
    "in another order, among others": frame().iloc[:, ::-1].assign(note="text", t=np.nan),
    "other spellings": frame(names=[" Velocity[0]", "VELOCITY[1] ", "obs/height"]),
    "lists": pd.DataFrame({"height": X[:, 2], "velocity": X[:, :2].tolist()}),
    "Ray's column": pd.DataFrame({"__value__": list(X), "id": range(5)}),
    "numbered": pd.DataFrame(X)[[2, 0, 1]],
    "flat": frame(names=["obs_0", "obs_1", "obs_2"]).iloc[:, ::-1],
    "nullable": frame().convert_dtypes(),
    "Arrow's types": frame().convert_dtypes(dtype_backend="pyarrow"),
    "text": frame().astype(str),
    "a log": BATCH.to_pandas(),
    "a log's records": BATCH.to_arrow().to_pandas(),
}


@pytest.mark.parametrize("name", TABLES)
def test_tables_give_tables(name):
    table = TABLES[name].set_axis(list("edcba"))
    result = PREDICTOR.predict(table)
    assert (list(result), list(result.index)) == (["action0", "action1"], list("edcba"))
    assert_acts_on(result)
    pd.testing.assert_frame_equal(PREDICTOR.predict(table[:0]), result[:0])

    arrow = pa.Table.from_pandas(table)
    for data in (pa.concat_tables([arrow[:2], arrow[2:]]), arrow.to_batches()[0]):
        actions = PREDICTOR.predict(data)
        assert type(actions) is type(data)
        np.testing.assert_array_equal(actions.to_pandas(), result)
        assert PREDICTOR.predict(data[:0]).schema == actions.schema


@pytest.mark.parametrize(("convert", "kind"), [(np.asarray, np.ndarray), (jnp.asarray, jax.Array)])
def test_arrays_and_dicts_give_their_own_kind(convert, kind):
    parts = jax.tree.map(convert, PARTS)
    results = [PREDICTOR.predict(x)["action"] for x in (parts, {"obs": parts}, {"obs": convert(X)})]
    for actions in (PREDICTOR.predict(convert(X)), *results):
        assert isinstance(actions, kind)
        assert_acts_on(actions)
    assert PREDICTOR.predict(convert(X[:0])).shape == (0, 2)


def test_a_policy_that_knows_no_names_takes_columns_in_order():
    table = frame(names=list("zyx")).assign(id=list("abcde"))
    result = RLPredictor(UNNAMED).predict(table, keep=["id"])
    assert result.pop("id").tolist() == list("abcde")
    assert_acts_on(result, policy=UNNAMED)
    assert RLPredictor(UNNAMED).predict(pd.DataFrame()).shape == (0, 2)


def test_matrices_and_empty_arrays_in_an_observation():
    spec = {"grid": specs.Array((2, 3), float), "none": specs.Array((0,), float)}
    policy, x = make_policy(spec), np.hstack([X, -X])
    cells = [f"grid_{i}_{j}" for i in range(2) for j in range(3)]
    tensor = pa.FixedShapeTensorArray.from_numpy_ndarray(x.reshape(5, 2, 3))
    for table in (frame(x, cells).iloc[:, ::-1], pd.DataFrame({"grid": list(x.reshape(5, 2, 3))})):
        assert_acts_on(RLPredictor(policy).predict(table), x, policy)
    assert_acts_on(RLPredictor(policy).predict(pa.table({"grid": tensor})).to_pandas(), x, policy)
    with pytest.raises(ValueError, match=r"shape \(3, 2\), and the policy takes \(2, 3\)"):
        RLPredictor(policy).predict({"grid": x.reshape(5, 3, 2)})


def with_cell(value, dtype=object):
    table = frame(index=list("abcde")).astype({"height": dtype})
    table.loc["d", "height"] = value
    return table


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (with_cell(np.nan, float), "Row 3 (index 'd'): column 'height' is NaN or empty."),
        (with_cell(pd.NA, "Float64"), "Row 3 (index 'd'): column 'height' is NaN or empty."),
        (with_cell(None), "Row 3 (index 'd'): column 'height' is NaN or empty."),
        (with_cell("tall"), "Row 3 (index 'd'): column 'height' is 'tall', not a number"),
        (with_cell("tall", str), "Row 3 (index 'd'): column 'height' is 'tall', not a number"),
        (with_cell(1e39, float), "column 'height' is 1e+39, which is not finite in float32"),
        (pa.table(with_cell(None)), "Row 3: column 'height' is NaN or empty."),
        (frame().assign(height=pd.Timestamp(0)), "Row 0: column 'height' holds datetime64"),
        (PARTS | {"velocity": [[0, 0], [0]] * 2 + [[0]]}, "Row 1: column 'velocity' has 1 items"),
        (np.where(X[4, 1] == X, np.inf, X), "Row 4: the observation is inf at [1]"),
        (np.ma.masked_equal(X, X[2, 0]), "Row 2: the observation is NaN or empty at [0]"),
        (frame().drop(columns="height"), "no column 'height'"),
        (frame().drop(columns="velocity_1"), "no column 'velocity_1'"),
        (frame(names=["velocity_1", "velocity_2", "height"]), "no column 'velocity_0'"),
        (frame().assign(velocity_2=0), "shape (3,), and the policy takes (2,) for velocity"),
        (frame(names=list("abc")), "use the preprocessor SelectColumns"),
        (frame()[[*FEATURES, "height"]], "Two columns are called 'height'"),
        (frame(names=[*FEATURES[:2], "Height"]).assign(HEIGHT=0), "could each be 'height'"),
        (X[0], "leading axis"),
        (X[:, :2], "shape (2,), and the policy takes (3,)"),
        (PARTS | {"height": X[:3, 0]}, "the same number of rows"),
        ("logs.csv", "not a str"),
    ],
)
def test_faults_name_the_column_and_the_row(data, message):
    with pytest.raises((TypeError, ValueError), match=re.escape(message)):
        PREDICTOR.predict(data)


def test_other_mistakes_are_named():
    with pytest.raises(TypeError, match="cannot be traced"):
        jax.jit(PREDICTOR.predict)(X)
    with pytest.raises(ValueError, match="'action0' cannot be kept"):
        PREDICTOR.predict(frame().assign(action0=1), keep=["action0"])
    with pytest.raises(ValueError, match=r"Row 0: the policy's action is .*nan"):
        RLPredictor(jax.tree.map(lambda x: x * np.nan, POLICY)).predict(X)


def test_samples_and_their_log_probabilities():
    x, scale = np.repeat(X[:1], 5000, axis=0), np.exp(POLICY.log_scale)
    actions, logp = PREDICTOR.predict(x, jax.random.key(0), return_log_prob=True)
    unit = 2 * (actions.astype(float) - LOW) / (HIGH - LOW) - 1
    noise = (np.arctanh(unit) - locations(x)) / scale
    assert stats.kstest(noise.ravel(), "norm").pvalue > 1e-3
    density = stats.norm.logpdf(noise) - np.log(scale * (1 - unit**2) * (HIGH - LOW) / 2)
    is_inside = (np.abs(unit) < 0.99).all(axis=1)
    np.testing.assert_allclose(logp[is_inside], density.sum(1)[is_inside], atol=1e-3)

    table = PREDICTOR.predict(frame(x[:5]), jax.random.key(0), return_log_prob=True)
    assert list(table) == ["action0", "action1", "action_logp"]
    np.testing.assert_allclose(table, np.c_[actions, logp][:5], atol=1e-4)


def test_any_number_of_rows_takes_few_compiles_and_little_memory():
    traces = []

    class Echo(jaxrl.Policy):
        def distribution(self, observation):
            traces.append(None)
            return Normal(observation[0], 1.0)

    predictor, x = RLPredictor(Echo()), np.arange(2**23, dtype=float).reshape(-1, 16)
    for rows in [*range(1, 20), 255, 257, 4096, 4097, 65535, 65537, 70_000]:
        np.testing.assert_array_equal(predictor.predict(x[:rows]), x[:rows, 0])
    assert len(traces) <= 5
    tracemalloc.start()
    predictor.predict(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 4
    x[70_001, 3] = np.nan
    with pytest.raises(ValueError, match="Row 70001: "):
        predictor.predict(x)


def test_memory_does_not_grow_when_the_device_lags():
    class Slow(jaxrl.Policy):
        def distribution(self, observation):
            return Normal(jax.lax.fori_loop(0, 8, lambda _, x: x[::-1] + 1, observation)[0], 1.0)

    predictor, x = RLPredictor(Slow()), np.arange(2**23, dtype=float).reshape(-1, 16)
    np.testing.assert_array_equal(predictor.predict(x), x[:, 0] + 8)
    tracemalloc.start()
    predictor.predict(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 4


def test_a_policy_of_ones_own():
    class Difference(jaxrl.Policy):
        def distribution(self, observation):
            return Normal(observation["velocity"] - observation["height"], 1.0)

    expected = X[:, :2] - X[:, 2:]
    with_env = RLPredictor(Difference(), env=Specs(SPEC)).predict(frame().iloc[:, ::-1])
    np.testing.assert_allclose(with_env, expected, atol=1e-6)
    without = RLPredictor(Difference()).predict(PARTS | {"id": list("abcde")}, keep="id")
    np.testing.assert_allclose(without["action"], expected, atol=1e-6)

    states = pd.DataFrame({"obs": [2, 0, 1]})
    assert RLPredictor(Lookup()).predict(states).to_dict("list") == {"action": [0, 1, 2]}
    checked = RLPredictor(Lookup(), env=Specs(specs.DiscreteArray(3), specs.DiscreteArray(3)))
    assert checked.predict(np.array([1.0])).tolist() == [2]
    with pytest.raises(ValueError, match=r"Row 1: the observation is 0\.5"):
        checked.predict(np.array([1.0, 0.5]))


@pytest.mark.parametrize(
    ("policy", "env", "message"),
    [
        (UNNAMED, Specs(SPEC), "observation has the shapes"),
        (POLICY, Specs(SPEC, specs.BoundedArray((3,), float, -1, 1)), r"shape \(2,\), not \(3,\)"),
        (POLICY, Specs(SPEC, specs.BoundedArray((2,), float, -1, 1)), "actions lie between"),
        (POLICY.replace(bounds=None), Specs(SPEC), "no bounds"),
        (Lookup(), Specs(SPEC), "it raises"),
        (Lookup(), Specs(specs.DiscreteArray(3), specs.DiscreteArray(4)), "actions lie between"),
        (Lookup(), Specs(specs.DiscreteArray(3), specs.Array((), float)), "type int32"),
    ],
)
def test_an_environment_that_does_not_fit_is_refused(policy, env, message):
    with pytest.raises(ValueError, match=f"does not fit.*{message}"):
        RLPredictor(policy, env=env)


def test_a_saved_policy_acts_as_it_did_in_training(tmp_path):
    env = jaxrl.Environment(Point(), Reach(limit=30, spread=5), time_limit=1)
    ppo = jaxrl.agents.PPO(num_envs=4, num_steps=8, num_minibatches=1, hidden_sizes=(8,))
    policy = ppo.step(env, ppo.init(env, jax.random.key(0)))[0].policy
    batch = jaxrl.rollout(env, policy, jax.random.key(1), 4, 8, deterministic=True).flatten()
    jaxrl.save_policy(tmp_path, policy)
    predictor = pickle.loads(pickle.dumps(RLPredictor.from_checkpoint(tmp_path, env)))
    result = predictor.predict(batch.to_pandas())
    np.testing.assert_allclose(result[["action0"]], batch["actions"], atol=1e-6)
    assert repr(predictor) == (
        "RLPredictor(policy=<MLPPolicy: observes clock, x; hidden sizes [8]; action [1]>, "
        "preprocessor=None)"
    )


def test_a_kept_column_never_stands_in_for_a_feature():
    with pytest.raises(ValueError, match=r"'a', 'b' give rows of the shape \(2,\)"):
        RLPredictor(UNNAMED).predict(frame(names=["id", "a", "b"]), keep=["id"])


def test_a_discrete_policy_hides_no_fault():
    env = Specs(specs.DiscreteArray(3), specs.DiscreteArray(3))
    with pytest.raises(ValueError, match="Row 1: the observation is 7, outside 0 to 2"):
        RLPredictor(Lookup(), env=env).predict(np.array([0, 7]))
    with pytest.raises(ValueError, match="Row 0: the policy's probabilities are NaN"):
        RLPredictor(Lookup(jnp.full((3, 3), jnp.nan))).predict(np.array([0, 1]))
