import json

import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest
from dm_env import specs
from flax import linen
from typer.testing import CliRunner

import jaxrl
from jaxrl import RLPredictor
from jaxrl.cli import app
from jaxrl.preprocessors import Standardize
from jaxrl.serving.onnx import convert
from tests.serving.policies import FEATURES, POLICY, Lookup, Specs, assert_acts_on
from tests.serving.test_preprocessors import CASES

ROWS = np.random.default_rng(0).normal(size=(7, 6)).astype(np.float32)
WEIGHTS = np.random.default_rng(1).normal(size=(2, 3, 4)).astype(np.float32)
NETWORK = linen.Sequential([linen.Dense(5), linen.LayerNorm(), linen.gelu, linen.Dense(2)])
CONV = linen.Conv(
    6, (2, 3), (2, 1), [(1, 0), (2, 2)], kernel_dilation=(1, 2), feature_group_count=2
)
FUNCTIONS = {
    "a network": lambda x: NETWORK.apply(NETWORK.init(jax.random.key(0), ROWS[0]), x),
    "a convolution": lambda x: CONV.apply(
        CONV.init(jax.random.key(0), np.ones((3, 3, 4))), jnp.outer(x, x).reshape(3, 3, 4)
    ),
    "activations": lambda x: jnp.stack(
        [f(x) for f in (linen.relu, linen.elu, linen.softplus, linen.silu, linen.softmax)]
    ),
    "exact gelu": lambda x: linen.gelu(x, approximate=False),
    "arithmetic": lambda x: jnp.sin(x) ** 3 / jnp.sqrt(abs(x) + 1) + jnp.floor(x) * jnp.sign(x),
    "a scalar of the row": lambda x: jnp.where(x[0] > 0, x[1] * WEIGHTS[0], x.min()),
    "moves": lambda x: jnp.pad(jnp.r_[x[::-2], 1.0, x[np.array([5, 0])]], 1).reshape(2, 4).T,
    "products": lambda x: jnp.einsum("bij,bi->jb", WEIGHTS, x.reshape(2, 3)) + x @ x,
    "weights on the left": lambda x: WEIGHTS[0].T @ jnp.split(x, 2)[1],
    "a choice": lambda x: jnp.asarray(WEIGHTS)[1, jnp.argmax(x) - 2],
    "an embedding": lambda x: jnp.take(jnp.eye(2, 3), (x > 0).astype(int), axis=0),
    "one-hot": lambda x: jax.nn.one_hot(jnp.argmin(x), 6),
    "a constant": lambda x: jnp.arange(2.0) + 0 * len(jnp.sort(x)),
}


def run(model, rows):
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    return session.run(["action"], {"obs": rows})[0], session.get_modelmeta().custom_metadata_map


@pytest.mark.parametrize("name", FUNCTIONS)
def test_translation(name):
    model = convert(
        lambda x: {"action": FUNCTIONS[name](x["obs"])}, {"obs": ROWS[0]}
    ).SerializeToString()
    expected = jax.jit(jax.vmap(FUNCTIONS[name]))(ROWS)
    for rows in (7, 1):
        np.testing.assert_allclose(run(model, ROWS[:rows])[0], expected[:rows], atol=1e-5)


def test_what_cannot_be_translated_is_named():
    with pytest.raises(NotImplementedError, match="'sort'"):
        convert(lambda x: {"action": jnp.sort(x["obs"])}, {"obs": ROWS[0]})


@pytest.mark.parametrize("bounds", [POLICY.bounds, (-jnp.ones(2), jnp.ones(2)), None])
def test_the_command_exports_the_normaliser_and_the_scaling(tmp_path, bounds):
    policy, out = POLICY.replace(bounds=bounds), str(tmp_path / "policy.onnx")
    jaxrl.save_policy(tmp_path / "policy", policy)
    command = ["export", str(tmp_path / "policy"), "--out", out, "--json"]
    assert json.loads(CliRunner().invoke(app, command).stdout)["features"] == FEATURES
    x = np.float32(np.random.default_rng(0).standard_cauchy((256, 3)))
    actions, expected = run(out, x)[0], RLPredictor(policy).predict(x)
    half_range = (bounds[1] - bounds[0]) / 2 if bounds else 1
    assert np.max(np.abs(actions - expected) / half_range) < 1e-5
    assert run(out, x[:0])[0].shape == (0, 2)
    assert "Pass --overwrite" in CliRunner().invoke(app, command).stderr


@pytest.mark.parametrize("name", [name for name in CASES if name != "by column, and no names"])
def test_a_preprocessor_is_part_of_the_model(tmp_path, name):
    policy, preprocessor, table, x = CASES[name]
    features = RLPredictor(policy, preprocessor).export_onnx(tmp_path / "model.onnx")
    actions, notes = run(tmp_path / "model.onnx", table[features].to_numpy(np.float32))
    assert json.loads(notes["features"]) == features
    assert_acts_on(actions, x, policy)


def test_an_order_that_only_a_table_gives_is_refused(tmp_path):
    with pytest.raises(ValueError, match="add SelectColumns"):
        RLPredictor(*CASES["by column, and no names"][:2]).export_onnx(tmp_path / "model.onnx")


def test_a_large_mean_costs_no_digits(tmp_path):
    x, mean = ROWS[:, :3] + np.float32(1e4), 1e4 + 4e-4
    RLPredictor(POLICY, Standardize(mean, 1)).export_onnx(tmp_path / "model.onnx")
    assert_acts_on(run(tmp_path / "model.onnx", x)[0], x.astype(float) - mean)


def test_a_discrete_policy_of_ones_own(tmp_path):
    with pytest.raises(ValueError, match="give the predictor an `env`"):
        RLPredictor(Lookup()).export_onnx(tmp_path / "model.onnx")
    env = Specs(specs.DiscreteArray(3), specs.DiscreteArray(3))
    RLPredictor(Lookup(), env=env).export_onnx(tmp_path / "model.onnx")
    assert run(tmp_path / "model.onnx", np.int32([2, 0, 1]))[0].tolist() == [0, 1, 2]
