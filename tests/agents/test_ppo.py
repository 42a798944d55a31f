import jax
import numpy as np
import onnxruntime
import pytest
from dm_env import specs

import jaxrl
from jaxrl.agents.losses import generalized_advantages
from tests.agents.probes import AGENTS, Probe, modes, probe, train
from tests.toys import Point

AGENT = AGENTS["ppo"]


class Choose(Probe):
    """The five choices stand for controls from -1 to 1."""

    def action_spec(self, physics):
        return specs.DiscreteArray(5)

    def before_step(self, action, physics):
        return self, physics.set_control(action[None] / 2 - 1)


def test_discrete_actions_from_training_to_export(tmp_path):
    env = jaxrl.Environment(Point(), Choose(aim=1.0, lifetime=0.05))
    state, metrics = train(env, AGENT)
    assert modes(state).tolist() == [1, 3]
    assert metrics["entropy"][0] == pytest.approx(np.log(5), abs=0.01)

    jaxrl.save_policy(tmp_path / "policy", state.policy)
    jaxrl.RLPredictor.from_checkpoint(tmp_path / "policy", env).export_onnx(tmp_path / "a.onnx")
    model = onnxruntime.InferenceSession(tmp_path / "a.onnx")
    assert model.run(None, {"obs": np.float32([[0, -1], [0, 1]])})[0].tolist() == [1, 3]
    with pytest.raises(ValueError, match="SAC needs continuous actions"):
        AGENTS["sac"].init(env, jax.random.key(0))


def test_advantages_against_their_definition():
    rewards, values, next_values = np.random.default_rng(0).normal(size=(3, 6))
    discounts, continues = (
        np.array([0.9, 0, 0.9, 0.9, 0.9, 0.9]),
        np.array([1, 0, 1, 0, 1, 1], bool),
    )
    errors = rewards + discounts * next_values - values
    expected = [
        sum(0.45 ** (u - t) * errors[u] for u in range(t, t // 2 * 2 + 2)) for t in range(6)
    ]
    actual = generalized_advantages(rewards, discounts, values, next_values, continues, 0.5)
    np.testing.assert_allclose(actual, expected, rtol=1e-5)


def test_sizes_that_do_not_divide_are_refused():
    with pytest.raises(ValueError, match=r"num_minibatches \(5\) must divide"):
        AGENT.replace(num_minibatches=5).init(probe(), jax.random.key(0))
