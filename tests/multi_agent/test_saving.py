from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from jaxrl import RLPredictor
from jaxrl.checkpoints import saved_policy
from jaxrl.multi_agent import JointPolicy, rollout
from tests.multi_agent.games import Signs, Table, TwoRooms, config, tables, with_identity
from tests.toys import assert_trees_equal

KEY = jax.random.key(0)
VERSION_3 = Path(__file__).parents[1] / "data" / "policy-v3"
SIGNS = {"sign": np.array([-1.0, 1.0])}


def test_policies_are_saved_together_and_served_apart(tmp_path):
    odd = "../a b.c/*"
    block = config(policies=["up", odd], policy_mapping_fn={"z": "up", "a": odd, "m": "up"})
    policy = JointPolicy.create(Signs(), block, KEY)
    jaxrl.save_policy(tmp_path, policy, split={"agents": [range(2), np.arange(2, 3)]})
    assert saved_policy.load(tmp_path).split == {"agents": [[0, 1], [2]]}
    assert_trees_equal(jaxrl.load_policy(tmp_path), policy)
    for name, member in policy.policies.items():
        served = RLPredictor.from_checkpoint(tmp_path, Signs(), policy_id=name).predict(SIGNS)
        expected = jax.vmap(lambda x, member=member: member.distribution(x).mode())(SIGNS)
        np.testing.assert_allclose(served["action"], expected, atol=1e-7)

    for options, message in [
        ({}, "holds the policies .*up.* Choose one"),
        ({"policy_id": "upp"}, "Did you mean 'up'"),
        ({"policy_id": "up", "env": TwoRooms()}, "None of the agents"),
    ]:
        with pytest.raises(ValueError, match=message):
            RLPredictor.from_checkpoint(tmp_path, **options)
    with pytest.raises(TypeError, match="Pass one of"):
        RLPredictor(policy)


def test_a_single_policy_is_default_policy(tmp_path):
    policy = Table(jnp.full(3, 0.5))
    jaxrl.save_policy(tmp_path, policy)
    assert RLPredictor.from_checkpoint(tmp_path, template=policy, policy_id="default_policy")
    with pytest.raises(ValueError, match="There is no policy 'other'"):
        RLPredictor.from_checkpoint(tmp_path, template=policy, policy_id="other")
    with pytest.raises(ValueError, match="Only a JointPolicy has a split"):
        jaxrl.save_policy(tmp_path, policy, split={"agents": "2x3"}, overwrite=True)


def test_members_of_your_own_class_take_a_template(tmp_path):
    policy, template = tables([0.1, 0.2, 0.3], [0.4, 0.5, 0.6]), tables([0.0] * 3, [0.0] * 3)
    jaxrl.save_policy(tmp_path, policy)
    assert_trees_equal(jaxrl.load_policy(tmp_path, template), policy)
    one = RLPredictor.from_checkpoint(tmp_path, template=template.policies["p0"], policy_id="p1")
    assert_trees_equal(one.policy, policy.policies["p1"])
    with pytest.raises(ValueError, match="holds 'p0', which is a Table, whose code is not saved"):
        jaxrl.load_policy(tmp_path)


def test_an_observation_fn_is_neither_saved_nor_forgotten(tmp_path):
    policy = JointPolicy.create(Signs(), config(observation_fn=with_identity), KEY)
    jaxrl.save_policy(tmp_path, policy)
    loaded = jaxrl.load_policy(tmp_path)
    with pytest.raises(ValueError, match="needs its observation_fn, with_identity"):
        rollout(Signs(), loaded, KEY)
    assert_trees_equal(loaded.replace(observation_fn=with_identity), policy)
    assert_trees_equal(jaxrl.load_policy(tmp_path, policy), policy)


def test_format_version_3_opens_and_acts_as_it_did():
    policy = jaxrl.load_policy(VERSION_3)
    assert policy.mapping == (("z", "up"), ("a", "down"), ("m", "up"))
    actions = policy.distribution({agent: {"sign": 1.0} for agent in "zam"}).mode()
    weights = np.array([0.25, -0.5, 0.25])  # all of a network's, which has two hidden units
    expected = np.tanh(2 * weights * np.tanh(2 * weights) + weights)
    assert [actions[agent].item() for agent in "zam"] == pytest.approx(expected, abs=1e-6)
