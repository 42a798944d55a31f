"""Actions of several parts, and masks."""

import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pandas as pd
import pytest
from dm_env import specs
from scipy import stats

import jaxrl
from jaxrl import ope
from jaxrl.agents import PPO, SAC
from jaxrl.distributions import Categorical, Joint, Normal
from jaxrl.networks import MLP
from jaxrl.policies import fit
from tests.agents.probes import AGENTS, Probe, seeing, train
from tests.networks.parts import SMALL, market, untrained
from tests.toys import Point, assert_trees_equal

KEY = jax.random.key(0)


@pytest.fixture(scope="module")
def policy():
    return untrained(MLP((8,)), market())


@pytest.fixture(scope="module")
def logs(policy):
    return jax.device_get(jaxrl.rollout(market(), policy, KEY, 500, 1).flatten())


def test_a_joint_of_nested_parts():
    joint = Joint({"a": (Normal(1.0, 2.0), Categorical(jnp.log(jnp.array([0.25, 0.75]))))})
    expected = stats.norm.logpdf(0.5, 1, 2) + np.log(0.25)
    for action in ({"a": (0.5, 0)}, {"a": {"0": 0.5, "1": 0}}):
        assert joint.log_prob(action) == pytest.approx(expected, rel=1e-5)
    assert joint.mode() == {"a": (1, 1)}
    assert joint.entropy() == pytest.approx(stats.norm.entropy(1, 2) + stats.entropy([1, 3]))
    with pytest.raises(ValueError, match="lacks the part 'a/1'"):
        joint.log_prob({"a": (0.5,)})


def test_only_legal_choices_are_taken(logs):
    (pick, dials), mask = logs["actions"]["choose"], logs["obs"]["action_mask"]["choose"]["pick"]
    assert mask[np.arange(500), pick].all()
    assert [np.unique(x).tolist() for x in (pick, *dials.T)] == [[0, 1, 2, 3], [0, 1], [0, 1, 2]]


def test_epsilon_explores_only_legal_choices():
    observation = {"action_mask": jnp.array([True, False, True])}
    policy = jaxrl.MLPPolicy.create(observation, specs.DiscreteArray(3), KEY)
    target = ope.ImportanceSampling(policy, 1.0, deterministic=True, epsilon_greedy=0.2)
    chances = jax.nn.softmax(target.target_policy.distribution(observation).logits)
    np.testing.assert_allclose(np.sort(chances), [0, 0.1, 0.9], atol=1e-6)
    assert chances[1] == 0
    stacked = {"action_mask": jnp.array([[True, True, False], [False, False, True]])}
    newest = jaxrl.MLPPolicy.create(stacked, specs.DiscreteArray(3), KEY).distribution(stacked)
    assert newest.log_prob(2) == 0
    assert np.isfinite(policy.distribution({"action_mask": jnp.zeros(3, bool)}).entropy())


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        (jnp.ones(4), r"action_mask/a must have the shape \(3,\)"),
        ({"b": jnp.ones(3)}, "action_mask/a/b masks no discrete part"),
    ],
)
def test_a_mask_that_does_not_fit(mask, message):
    with pytest.raises(ValueError, match=message):
        jaxrl.MLPPolicy.create({"action_mask": {"a": mask}}, {"a": specs.DiscreteArray(3)}, KEY)


@pytest.mark.slow
def test_ppo_finds_the_best_legal_action(optimised):
    agent, env = PPO(num_minibatches=4, actor_keys=("clock",), **SMALL), market()
    state, metrics = agent.train(env, agent.init(env, KEY), 40)
    assert metrics["episode_return"].min() > -10
    returns = jaxrl.evaluate(env, state.policy, KEY)["returns"]
    np.testing.assert_allclose([returns.min(), returns.max()], [5, 6], atol=0.1)


@pytest.mark.slow
def test_sac_takes_parts_that_are_continuous(optimised):
    class Halves(Probe):
        def action_spec(self, physics):
            return specs.BoundedArray((), np.float32, -1, 1), specs.BoundedArray((2,), "f", 0, 4)

        def before_step(self, action, physics):
            return self, physics.set_control(action[0][None])

    env = jaxrl.Environment(Point(), Halves(aim=1.0), time_limit=0.4)
    policy = train(env, AGENTS["sac"])[0].policy
    found = [policy.distribution(seeing(sign)).mode()[0] for sign in (-1.0, 1.0)]
    np.testing.assert_allclose(found, [-0.5, 0.5], atol=0.15)
    with pytest.raises(ValueError, match="SAC needs continuous actions"):
        SAC().init(market(), KEY)


def test_each_coordinates_choices_must_be_the_environments():
    even, uneven = (specs.BoundedArray((2,), np.int32, 0, x) for x in ([2, 2], [1, 2]))
    for own, other in (even, uneven), (uneven, even):
        policy = jaxrl.MLPPolicy.create(jnp.zeros(1), own, KEY)
        fit.check(policy, jnp.zeros(1), own, "", exact=True)
        with pytest.raises(ValueError, match="Its actions lie between"):
            fit.check(policy, jnp.zeros(1), other, "", exact=True)


def test_saving_and_serving(policy, logs, tmp_path):
    jaxrl.save_policy(tmp_path / "policy", policy)
    assert_trees_equal(jaxrl.load_policy(tmp_path / "policy", policy), policy)
    predictor = jaxrl.RLPredictor.from_checkpoint(tmp_path / "policy", market())
    modes = jax.vmap(lambda x: policy.distribution(x).mode())(logs["obs"])
    expected = np.column_stack(jax.tree.leaves(modes))
    found = predictor.predict(logs["obs"])["action"]
    np.testing.assert_allclose(np.column_stack(jax.tree.leaves(found)), expected, atol=1e-5)
    np.testing.assert_array_equal(found["choose"].pick, modes["choose"].pick)

    features = predictor.export_onnx(tmp_path / "model.onnx")
    rows = np.column_stack(jax.tree.leaves(logs["obs"])).astype(np.float32)
    frame = predictor.predict(pd.DataFrame(rows, columns=features))
    assert list(frame)[:2] == ["action/choose/pick", "action/choose/dials0"]
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    assert session.get_outputs()[-1].name == "action/push"
    exported = np.column_stack(session.run(None, {"obs": rows}))
    np.testing.assert_allclose([frame.to_numpy(), exported], [expected] * 2, atol=1e-5)


@pytest.mark.slow
def test_logs_and_estimators(policy, tmp_path, optimised):
    logs = jaxrl.rollout(market(), policy.reinitialize(KEY), KEY, 4000, 1)
    jaxrl.write_batch(tmp_path / "logs.parquet", logs)
    jaxrl.save_policy(tmp_path / "policy", policy)
    table = ope.compare(tmp_path / "logs.parquet", [tmp_path / "policy"], 1.0).table
    loaded = jaxrl.load_policy(tmp_path / "policy")
    truth = jaxrl.evaluate(market(), loaded, KEY, 20_000, deterministic=False)["returns"].mean()
    assert len(table) == 6
    np.testing.assert_allclose(table["v_target"], truth, atol=0.5)
