import jax
import numpy as np
import pytest
from gymnasium.error import ResetNeeded
from pettingzoo.test import parallel_api_test, parallel_seed_test

import jaxrl
from jaxrl.interop import to_dm_env, to_pettingzoo
from jaxrl.multi_agent import split
from tests.multi_agent.games import PAYOFFS, Signs, TwoRooms


def hopper():
    return jaxrl.suite.load("hopper", "hop", "native", time_limit=0.2)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("make", [lambda: split(hopper(), "4x1"), Signs, TwoRooms])
def test_pettingzoos_own_checks(make):
    parallel_api_test(to_pettingzoo(make()), num_cycles=30)
    parallel_seed_test(lambda: to_pettingzoo(make()), num_cycles=30)


def test_a_split_runs_the_episode_of_its_task():
    env, alone = to_pettingzoo(split(hopper(), "4x1")), to_dm_env(hopper(), seed=3)
    env.reset(seed=3)
    alone.reset()
    for action in np.random.default_rng(0).uniform(-1, 1, (10, 4, 1)).astype(np.float32):
        seen, rewards, ended, cut, _ = env.step(dict(zip(env.agents, action, strict=True)))
        expected = alone.step(action.ravel())
        assert env.observation_space("agent_2").contains(seen["agent_2"])
        assert seen["agent_2"]["velocity"] == expected.observation["velocity"][5]
        assert rewards["agent_3"] == expected.reward
        whole = np.concatenate(jax.tree.leaves(dict(expected.observation)))
        np.testing.assert_array_equal(env.state(), whole)
    assert (ended["agent_0"], cut["agent_0"], env.agents) == (False, True, [])
    with pytest.raises(ResetNeeded):
        env.step({})


def test_rewards_are_by_agent_and_a_divergence_is_told():
    env = to_pettingzoo(TwoRooms())
    env.reset()
    assert list(env.step({0: 1, 1: 1})[1].values()) == PAYOFFS[:, 0, 1, 1].tolist()
    env = to_pettingzoo(Signs(length=5))
    env.reset()
    with pytest.warns(RuntimeWarning, match="diverged"):
        *_, ended, _, infos = env.step(dict.fromkeys(env.agents, np.array([np.nan])))
    assert (ended["a"], infos["a"]["diverged"]) == (True, True)
