"""Whole episodes against dm_control's: their length, their end and their mean return."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxrl
from benchmarks import parity
from tests.suite.cases import CLASSICS, case, every_task, load

# Of dm_control's, by task or else by domain. Otherwise there are 12.
EPISODES = dict(zip(CLASSICS, [100, 32, 32, 32, 16], strict=True)) | {
    "dog": 4,
    "humanoid": 6,
    "humanoid_CMU": 4,
    "manipulator": 6,
    "quadruped": 6,
    "stacker": 6,
}


class Aimless(jaxrl.Policy):
    loc: jax.Array

    def distribution(self, observation):
        return jaxrl.distributions.SquashedNormal(self.loc, 1.0, -1.0, 1.0)


@every_task(quick=[("cheetah", "run")], slow=[("pendulum", "swingup"), ("cartpole", "swingup")])
def test_episode_length_and_mean_return(domain, task):
    env, theirs = load(domain, task), parity.load_reference(domain, task)
    shape, rng, expected = env.action_spec().shape, np.random.default_rng(0), []
    episodes = EPISODES.get((domain, task), EPISODES.get(domain, 12))
    ends = (np.arange(1000) == 999) & (domain != "lqr")
    for _ in range(episodes):
        theirs.reset()
        timesteps = [theirs.step(action) for action in np.tanh(rng.normal(size=(1000, *shape)))]
        assert [timestep.last() for timestep in timesteps] == ends.tolist()
        expected.append(sum(timestep.reward for timestep in timesteps))

    batch = jaxrl.rollout(env, Aimless(jnp.zeros(shape)), jax.random.key(0), 2 * episodes, 1000)
    assert (batch["truncateds"] == ends).all()
    assert not batch["terminateds"].any()
    assert not batch["diverged"].any()
    ours = np.asarray(batch["rewards"], float).sum(axis=1)
    error = np.hypot(stats.sem(ours), stats.sem(expected))
    assert abs(ours.mean() - np.mean(expected)) <= 3.5 * error


@pytest.mark.parametrize("task", [case("lqr_2_1", quick=True), case("lqr_6_2", quick=False)])
def test_lqr_ends_at_rest_with_discount_zero(task):
    env, theirs = load("lqr", task, "native"), parity.load_reference("lqr", task)
    start, _ = env.reset(jax.random.key(0))
    action, outcomes = np.zeros(env.action_spec().shape), set()
    for size in np.geomspace(1e-8, 1e-4, 30):
        qpos = size * np.asarray(start.physics.data.qpos)
        theirs.reset()
        parity.impose(theirs, {"qpos": qpos})
        expected = theirs.step(action)
        _, timestep = env.step(start.replace(physics=start.physics.with_data(qpos=qpos)), action)
        assert (timestep.step_type, timestep.discount) == (expected.step_type, expected.discount)
        outcomes.add((expected.last(), expected.discount))
    assert outcomes == {(True, 0), (False, 1)}
