"""Policies to serve, and their actions as NumPy computes them in float64."""

from collections import OrderedDict

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from dm_env import specs
from flax import struct

import jaxrl
from jaxrl.distributions import Categorical

LOW, HIGH = np.array([-30.0, 1.0]), np.array([30.0, 2.0])
ACTION_SPEC = specs.BoundedArray((2,), np.float32, LOW, HIGH)
SPEC = OrderedDict(velocity=specs.Array((2,), np.float32), height=specs.Array((), np.float32))
FEATURES = ["velocity_0", "velocity_1", "height"]


def make_policy(spec=SPEC):
    policy = jaxrl.MLPPolicy.create(spec, ACTION_SPEC, jax.random.key(0), (8,))
    rng = np.random.default_rng(0)
    noisy = jax.tree.map(lambda x: jnp.float32(rng.normal(0, 0.4, x.shape)), policy)
    normalizer = noisy.normalizer.replace(variance=jnp.exp(noisy.normalizer.variance))
    return noisy.replace(bounds=policy.bounds, normalizer=normalizer)


POLICY, UNNAMED = make_policy(), make_policy(specs.Array((3,), np.float32))
X = np.random.default_rng(1).normal(size=(5, 3))


def locations(x, policy=POLICY):
    policy = jax.tree.map(lambda leaf: np.asarray(leaf, float), policy)
    x = np.clip((x - policy.normalizer.mean) / np.sqrt(policy.normalizer.variance), -10, 10)
    hidden, output = policy.params["hidden_0"], policy.params["output"]
    return np.tanh(x @ hidden["kernel"] + hidden["bias"]) @ output["kernel"] + output["bias"]


def assert_acts_on(actions, x=X, policy=POLICY):
    expected = LOW + (HIGH - LOW) * (np.tanh(locations(x, policy)) + 1) / 2
    np.testing.assert_allclose(np.asarray(actions), expected, atol=3e-5)


def frame(x=X, names=FEATURES, **options):
    return pd.DataFrame(x, columns=names, **options)


class Lookup(jaxrl.Policy):
    """In each numbered state, its favourite is the action after that number."""

    logits: jax.Array = struct.field(default_factory=lambda: jnp.roll(jnp.eye(3), 1, axis=1))

    def distribution(self, observation):
        return Categorical(self.logits[observation])


class Specs:
    def __init__(self, observation, action=ACTION_SPEC):
        self.observation_spec, self.action_spec = lambda: observation, lambda: action
