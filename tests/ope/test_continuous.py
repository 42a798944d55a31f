import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct

import jaxrl
from jaxrl import ope
from jaxrl.distributions import Categorical, SquashedNormal
from tests.ope.test_importance import logs
from tests.toys import Constant

BATCH = jaxrl.SampleBatch(logs([2] * 1500))


class Squares(struct.PyTreeNode):
    def q(self, observation, action, steps_left):
        return steps_left * jnp.sum(action**2)


class Fixed(jaxrl.Policy):
    fixed: jaxrl.distributions.Distribution

    def distribution(self, observation):
        return self.fixed


SQUASHED = np.tanh(np.random.default_rng(0).normal(0.3, 0.8, 10**6)) + 1


@pytest.mark.parametrize(
    ("policy", "deterministic", "mean_square"),
    [
        (Constant(1.2), False, 1.2**2 + 0.5**2),
        (Constant(1.2), True, 1.2**2),
        (Fixed(SquashedNormal(0.3, 0.8, 0.0, 2.0)), False, np.mean(SQUASHED**2)),
        (Fixed(Categorical(jnp.zeros((2, 3)))), False, 2 * 5 / 3),
    ],
)
def test_a_states_value_is_the_mean_over_actions(policy, deterministic, mean_square):
    estimator = ope.DirectMethod(
        policy, 0.9, Squares(), deterministic=deterministic, num_resamples=0
    )
    assert estimator.estimate(BATCH)["v_target"] == pytest.approx(2 * mean_square, rel=0.015)


def test_what_needs_discrete_actions_says_so():
    with pytest.raises(ValueError, match="Use DirectMethod"):
        ope.ImportanceSampling(Constant(), 0.9, deterministic=True).estimate(BATCH)
    with pytest.raises(ValueError, match="needs discrete actions"):
        ope.ImportanceSampling(Constant(), 0.9, epsilon_greedy=0.1).estimate(BATCH)
