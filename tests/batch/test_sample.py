import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl import SampleBatch


def test_it_is_a_pytree_of_columns():
    batch = SampleBatch({"rewards": [1.0, 2.0], "obs": {"x": [[0, 1], [2, 3]]}})
    doubled = jax.jit(lambda b: jax.tree.map(lambda x: 2 * x, b))(batch)
    assert (len(doubled), list(doubled), "obs" in doubled) == (2, ["obs", "rewards"], True)
    assert doubled["obs"]["x"].tolist() == [[0, 2], [4, 6]]
    assert jax.vmap(lambda row: row["rewards"] + row["obs"]["x"][1])(batch).tolist() == [2, 5]


def test_a_rollout_flattens_environment_by_environment():
    batch = SampleBatch({"rewards": jnp.arange(6).reshape(2, 3), "obs": jnp.zeros((2, 3, 4))})
    assert (batch.shape, batch.count) == ((2, 3), 6)
    assert batch.flatten()["rewards"].tolist() == list(range(6))
    assert batch.flatten()["obs"].shape == (6, 4)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"obs": np.zeros((3, 2)), "actions": np.zeros(4)}, "same length.*'obs'"),
        ({"obs": {"x": np.zeros(3)}, "rewards": np.zeros(4)}, "same length.*'obs/x'"),
        ({"obs": np.zeros((2, 5)), "rewards": np.zeros((2, 4))}, "same length.*'obs'"),
        ({"t": np.zeros((4, 1)), "rewards": np.zeros(4)}, "same length.*'t'"),
        ({"rewards": 1.0}, "same length"),
        ({"obs": [[1], [1, 2]]}, "'obs' is not an array of numbers"),
        ({"eps_id": np.array([1e9, 1e9 + 1])}, "'eps_id' has integers that do not fit"),
        ({"obs": np.zeros((3, 4)), "rewards": np.zeros((3, 1))}, "one number a row"),
        ({"obs": [{"x": 1}, {"x": 2}]}, "mapping of lists"),
        ({"eps_id": ["a", "b"]}, "'eps_id' is not an array of numbers"),
        ({"eps_id": np.array([1, 2**32 + 1])}, "'eps_id' has integers that do not fit"),
    ],
)
def test_bad_columns_are_named(columns, message):
    with pytest.raises(ValueError, match=message):
        SampleBatch(columns)


def test_a_mistyped_column_gets_a_suggestion():
    with pytest.raises(KeyError, match="Did you mean 'rewards'"):
        SampleBatch({"rewards": [1.0]})["reward"]
