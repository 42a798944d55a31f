import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from jaxrl import wrappers
from tests.multi_agent.games import Signs, config
from tests.toys import Constant, Point, Reach

KEY = jax.random.key(0)


def reach(seconds=1.0, **fields):
    return jaxrl.Environment(Point(), Reach(**fields), time_limit=seconds)


def rewards(speed, steps):
    """Of a point that starts at 0, and whose goal is 1."""
    return -((0.1 * speed * np.arange(1, steps + 1) - 1) ** 2)


def test_scores_are_the_closed_forms_for_any_number_of_episodes():
    scores = jaxrl.evaluate(reach(), Constant(), KEY, episodes=515, gamma=0.9)
    np.testing.assert_allclose(scores["returns"], np.full(515, rewards(1, 10).sum()), 1e-5)
    np.testing.assert_allclose(scores["values"], rewards(1, 10) @ 0.9 ** np.arange(10), 1e-5)
    assert set(scores["lengths"].tolist()) == {10}
    assert not (scores["cut"] | scores["diverged"]).any()

    sampled = jaxrl.evaluate(reach(), Constant(), KEY, episodes=515, deterministic=False)["returns"]
    assert len(np.unique(sampled)) > 510  # no part repeats another's draws
    expected = rewards(1, 10).sum() - 0.05**2 * 55
    assert sampled.mean() == pytest.approx(expected, abs=4 * float(sampled.std()) / 515**0.5)


def test_a_sweep_of_policies_counts_only_first_episodes():
    def score(speed):
        return jaxrl.evaluate(reach(wall=0.55), Constant(speed), KEY, episodes=2)

    scores = jax.jit(jax.vmap(score))(jnp.array([1.0, 2.0, jnp.nan]))
    expected = [rewards(1, 6).sum(), rewards(2, 3).sum(), 0]
    np.testing.assert_allclose(scores["returns"][:, 0], expected, 1e-5)
    assert scores["lengths"][:, 0].tolist() == [6, 3, 1]
    assert scores["diverged"][:, 0].tolist() == [False, False, True]


@pytest.mark.parametrize(
    ("seconds", "steps", "length", "is_cut"),
    [(150, None, 1500, False), (np.inf, None, 1000, True), (150, 7, 7, True)],
)
def test_only_an_endless_episode_is_cut_by_default(seconds, steps, length, is_cut):
    scores = jaxrl.evaluate(reach(seconds), Constant(0.0), KEY, episodes=1, steps=steps)
    assert (scores["returns"][0], scores["cut"][0]) == (-length, is_cut)


def test_a_bare_environment_gets_the_policys_wrappers():
    bare = reach(limit=4.0)
    trained_in = wrappers.repeat_action(wrappers.rescale_action(bare), 5)
    policy = Constant(0.5, wrappers=trained_in.wrappers)
    for env in (bare, trained_in):
        scores = jaxrl.evaluate(env, policy, KEY, episodes=1)
        assert scores["lengths"][0] == 2
        assert scores["returns"][0] == pytest.approx(rewards(2, 10).sum(), 1e-5)


def test_a_teams_return_is_the_mean_of_its_agents():
    env = Signs()
    team = jaxrl.multi_agent.JointPolicy.create(env, config(), KEY)
    returns = jaxrl.evaluate(env, team, KEY, episodes=256, steps=20, deterministic=False)["returns"]
    batch = jaxrl.multi_agent.rollout(env, team, jax.random.key(1), 256, 20)
    firsts = [
        np.sum(x["rewards"], 1, where=np.asarray(x["eps_id"] == x["eps_id"][:, :1]))
        for x in batch.policy_batches.values()
    ]
    assert returns.mean() == pytest.approx(
        np.concatenate(firsts).mean(), abs=0.4 * float(returns.std())
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"episodes": 0}, "episodes must be at least 1"),
        ({"episodes": 10**13}, "GB of memory"),
        ({"steps": 2.5}, "steps must be a Python integer"),
    ],
)
def test_bad_sizes_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        jaxrl.evaluate(reach(), Constant(), KEY, **options)
