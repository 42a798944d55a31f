import json
import os
from pathlib import Path

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from dm_env import specs
from scipy import stats

import jaxrl
from jaxrl import DiscreteActionSpace
from jaxrl import ScalableBoxActionSpace as Box
from jaxrl.distributions import Normal, Scaled, SquashedNormal
from tests.toys import assert_trees_equal, keys

LOW, HIGH = np.array([-30.0, 1.0]), np.array([30.0, 2.0])
REAL = Path(os.environ.get("JAXRL_TEST_DATA", "absent"), "deepracer")
CONTINUOUS = {
    "action_space": {"speed": {"high": 2, "low": 1}, "steering_angle": {"high": 30, "low": -30}},
    "action_space_type": "continuous",
}


def scaled(low=LOW, high=HIGH, shape=2, start=-1, end=1, **options):
    bounds = {"low": low, "high": high}
    return Box(
        shape, start, end, scale_action_space=True, scaled_up_action_space_bounds=bounds, **options
    )


def read(tmp_path, content, encoding="utf-8"):
    path = tmp_path / "model_metadata.json"
    path.write_text(content if isinstance(content, str) else json.dumps(content), encoding)
    return Box.from_model_metadata(path)


def test_scaling_is_affine_over_any_batch_axes_and_has_an_inverse():
    space = scaled(start=[0, -2], end=4)
    actions = np.random.default_rng(0).uniform(-5, 5, (3, 4, 2))
    expected = (HIGH - LOW) / np.array([4, 6]) * (actions - [0, -2]) + LOW
    with jax.numpy_rank_promotion("raise"):
        result = jax.jit(Box.scale_action_values)(space, actions)
        np.testing.assert_allclose(result, expected, atol=1e-5)
        np.testing.assert_allclose(space.unscale_action_values(result), actions, atol=1e-5)
    for corner in ([0.0, -2.0], [1.0, 1.0], [4.0, 4.0]):
        jacobian = jax.jacobian(space.scale_action_values)(jnp.array(corner))
        assert space.log_jacobian() == pytest.approx(np.log(np.linalg.det(jacobian)), rel=1e-6)


def test_without_scaling_actions_stay_as_they_are():
    space = Box(2, scaled_up_action_space_bounds={"low": LOW, "high": HIGH})
    assert space.scale_action_values([5.0, -7.0]).tolist() == [5, -7]
    assert space.unscale_action_values([5.0, -7.0]).tolist() == [5, -7]
    assert space.log_jacobian() == 0


def test_spaces_stack_and_can_be_built_from_traced_bounds():
    spaces = [scaled(high=x * HIGH, descriptions=["steering", "speed"]) for x in (1, 2)]
    stack = jax.tree.map(lambda *x: jnp.stack(x), *spaces)
    assert stack.descriptions == ["steering", "speed"]
    tops = jax.vmap(lambda space: space.scale_action_values([1, 1]))(stack)
    built = jax.vmap(lambda x: scaled(high=[30 * x, 2 * x], end=x).scale_action_values([x, x]))
    assert tops.tolist() == built(jnp.array([1.0, 2.0])).tolist() == [[30, 2], [60, 4]]


@pytest.mark.parametrize("x64", [False, True])
def test_rounding_takes_no_action_out_of_range(x64):
    (start, end), (low, high) = np.sort(np.random.default_rng(0).normal(size=(2, 2, 500)), axis=1)
    with jax.enable_x64(x64):
        space = scaled(low, high, 500, start, end)
        for scale in (space.scale_action_values, jax.jit(space.scale_action_values)):
            mapped = np.asarray(scale(np.stack([start, end])), float)
            assert np.all((low <= mapped) & (mapped <= high))
            np.testing.assert_allclose(mapped, [low, high], atol=1e-3)
        assert space.contains(space.unscale_action_values(np.stack([low, high]))).all()


def test_what_it_inherits():
    space = Box(4, [1, 2, -np.inf, -np.inf], [3, np.inf, -1, np.inf], {0: "first"})
    assert space.default_action.tolist() == [2, 2, -1, 0]
    assert Box(2, -1, 1, default_action=[0.5, 0]).default_action.tolist() == [0.5, 0]
    assert (space.descriptions, Box(1).descriptions) == ({0: "first"}, {})
    assert space.clip_action_to_space([[0, 0, 0, 0]]).tolist() == [[1, 2, -1, 0]]
    actions = [[1, 2, -1, 9], [0, 2, -1, 9], [1, 2, -1, np.nan]]
    assert space.contains(actions).tolist() == [True, False, False]
    assert not space.contains([2, 2])
    assert Box(1, None, 0.1).contains(0.1)

    drawn = np.asarray(jax.vmap(space.sample)(keys(4000)))
    laws = stats.uniform(1, 2), stats.halfnorm(2), stats.halfnorm(1), stats.norm()
    for column, law in zip((drawn * [1, 1, -1, 1]).T, laws, strict=True):
        assert stats.kstest(column, law.cdf).pvalue > 1e-3


def test_conversions():
    spec = specs.BoundedArray((2,), np.float32, LOW, HIGH)
    box = gymnasium.spaces.Box(np.float32(LOW), np.float32(HIGH))
    assert Box.from_spec(spec).to_gymnasium() == scaled().to_gymnasium(scaled=True) == box
    assert Box.from_gymnasium(box).to_spec() == scaled().to_spec(scaled=True) == spec
    assert scaled().to_spec() == specs.BoundedArray((2,), np.float32, -1, 1)
    assert_trees_equal(Box.from_spec(spec, scale_action_space=True), scaled())
    assert_trees_equal(Box.from_gymnasium(box, scale_action_space=True), scaled())
    assert Box.from_spec(specs.BoundedArray((), float, -1e10, 3)).low == -np.inf


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: scaled(start=1), "space's bounds are equal"),
        (lambda: scaled(start=2), "space's bounds are reversed"),
        (lambda: scaled(end=np.inf), "infinite"),
        (lambda: scaled([0, 0.1], [1, 0.1]), r"scaled_up.* are equal.* at \[1\]"),
        (lambda: scaled(HIGH, LOW), "scaled_up.* are reversed"),
        (lambda: scaled(high=1e39), "infinite"),
        (lambda: scaled(low=np.nan), "NaN"),
        (lambda: jax.jit(lambda: scaled(start=1))(), "equal"),
        (lambda: Box(2, -1, 1, scale_action_space=True), "scaled_up.* are infinite"),
        (lambda: Box(2, 1, 0), "reversed"),
        (lambda: Box(2, scaled_up_action_space_bounds={"min": 0}), "'low' and 'high'"),
        (lambda: scaled(shape=3), r"low has the shape \(2,\)"),
        (lambda: Box(2.5), "shape must be"),
        (lambda: Box(2, "low"), "low must be a number"),
        (lambda: scaled().scale_action_values([0.0]), r"\(2,\).* these have \(1,\)"),
        (lambda: Box(2).scale_action_values([0.0, 0, 0]), r"these have \(3,\)"),
        (lambda: Box.from_spec(specs.DiscreteArray(3)), "floats"),
        (lambda: DiscreteActionSpace([1, 2]).scale_action_values(-1), "from 0 to 1, not -1"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mistake()


def test_a_scaled_distribution_is_the_same_one_in_other_units():
    loc, scale = np.array([0.2, -0.4]), np.array([0.3, 0.5])
    distribution = Scaled(Normal(loc, scale), scaled())
    oracle = stats.norm(np.array([0, 1.5]) + [30, 0.5] * loc, [30, 0.5] * scale)
    action = distribution.sample(jax.random.key(0))
    assert distribution.log_prob(action) == pytest.approx(oracle.logpdf(action).sum(), rel=1e-5)
    assert distribution.entropy() == pytest.approx(oracle.entropy().sum(), rel=1e-5)
    np.testing.assert_allclose(distribution.mode(), oracle.mean(), rtol=1e-6)


class Driver(jaxrl.Policy):
    loc: float
    space: Box

    def distribution(self, observation):
        return SquashedNormal(self.loc + observation, 0.5, *self.space.scaled_bounds())


class ScaledDriver(Driver):
    def distribution(self, observation):
        return Scaled(SquashedNormal(self.loc + observation, 0.5, -1.0, 1.0), self.space)


@pytest.mark.parametrize("kind", [Driver, ScaledDriver])
def test_importance_ratios_are_unchanged_by_scaling(kind):
    rng = np.random.default_rng(0)
    obs = rng.normal(0, 0.3, (200, 3, 2))
    raw = rng.normal(obs, 0.5)
    actions, rewards = np.tanh(raw), rng.random((200, 3))
    behaviour, target = (stats.norm.logpdf(raw, obs + x, 0.5).sum(-1) for x in (0, 0.1))
    expected = np.mean(np.sum(np.exp(np.cumsum(target - behaviour, 1)) * rewards, 1))
    logp = behaviour - np.log1p(-(actions**2)).sum(-1)

    def value(space, jacobian):
        columns = {"obs": obs, "actions": space.scale_action_values(actions), "rewards": rewards}
        batch = jaxrl.SampleBatch(columns | {"action_logp": logp - jacobian})
        return jaxrl.ope.ImportanceSampling(kind(0.1, space), 1.0).estimate(batch)["v_target"]

    assert np.exp(scaled().log_jacobian()) == pytest.approx(15)
    assert value(scaled(-1, 1), 0) == pytest.approx(expected, rel=1e-4)
    assert value(scaled(), scaled().log_jacobian()) == pytest.approx(expected, rel=1e-4)
    assert value(scaled(), 0) < expected / 15


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_continuous_metadata(tmp_path, encoding):
    names = ["steering_angle", "speed"]
    assert_trees_equal(read(tmp_path, CONTINUOUS, encoding), scaled(descriptions=names))
    sac = read(tmp_path, CONTINUOUS | {"training_algorithm": "sac"}, encoding)
    assert_trees_equal(sac, Box(2, LOW, HIGH, names))


def test_discrete_metadata_is_looked_up_by_position(tmp_path):
    actions = [{"index": 2 - i, "speed": i + 1, "steering_angle": 15 * i - 15} for i in range(3)]
    space = read(tmp_path, {"action_space": actions})
    assert (space.default_action, space.to_spec().num_values) == (1, 3)
    assert space.scale_action_values([[2, 0]]).tolist() == [[[15, 3], [-15, 1]]]
    looked_up = jax.jit(DiscreteActionSpace.scale_action_values)(space, jnp.array([-1, 1, 3]))
    np.testing.assert_array_equal(looked_up[:, 1], [np.nan, 2, np.nan])
    assert space.contains([-1, 0, 0.5, 2, 3]).tolist() == [False, True, False, True, False]
    assert set(jax.vmap(space.sample)(keys(50)).tolist()) == {0, 1, 2}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("{'action_space': []}", "not JSON.* line 1"),
        ({}, "must be an object with 'action_space'"),
        ({"action_space": CONTINUOUS["action_space"]}, "need the action_space_type 'continuous'"),
        (CONTINUOUS | {"action_space_type": "continous"}, "Did you mean 'continuous'"),
        (CONTINUOUS | {"action_space": []}, "continuous action_space must be an object"),
        ({"action_space": [], "training_algorithm": "sac"}, "'sac' needs"),
        ({"action_space": [{"steering_angle": 0, "speed": "1,5"}]}, r"\[0\].speed is '1,5'"),
        (json.dumps(CONTINUOUS).replace("2", "1"), "speed has the low 1, which is not below"),
    ],
)
def test_faults_in_metadata_are_named(tmp_path, content, message):
    with pytest.raises(ValueError, match=f"model_metadata.json.*{message}"):
        read(tmp_path, content)


@pytest.mark.skipif(not REAL.is_dir(), reason="JAXRL_TEST_DATA has no DeepRacer files")
@pytest.mark.parametrize(
    ("name", "action", "expected"),
    [
        ("continuous_ppo_v5_console", [1, -1], [30, 0.5]),
        ("continuous_ppo_v5_speed_first", [-0.5, 0], [-15, 1.5]),
        ("continuous_sac_v4", [-0.5, 1], [-0.5, 1]),
        ("discrete_v1_bare", 3, [-15, 3]),
        ("discrete_v2_no_version", 4, [30, 0.6]),
        ("discrete_v4_indexed", 8, [10, 1]),
    ],
)
def test_real_metadata(name, action, expected):
    space = Box.from_model_metadata(REAL / f"{name}.json")
    np.testing.assert_allclose(space.scale_action_values(action), expected, rtol=1e-6)
