import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxrl
from tests.toys import Constant, Point, Reach, is_finite, keys

KEY = jax.random.key(0)
ENV = jaxrl.Environment(Point(), Reach(wall=0.45, spread=0.1), time_limit=0.5)


def assert_follows_the_rules(batch):
    """Replays each environment's actions in a float64 loop."""
    batch, seen = jax.tree.map(np.asarray, batch), set()
    for i in range(batch.shape[0]):
        t = 0
        for j in range(batch.shape[1]):
            row = jax.tree.map(lambda column, i=i, j=j: column[i, j], batch)
            if t == 0:
                x, episode = float(row["obs"]["x"]), int(row["eps_id"])
                assert abs(x) <= 0.1
                assert episode not in seen
                seen.add(episode)
            assert (row["t"], row["eps_id"]) == (t, episode)
            assert row["obs"]["x"] == pytest.approx(x, abs=1e-6)
            x, t = x + 0.1 * float(row["actions"][0]), t + 1
            assert row["new_obs"]["x"] == pytest.approx(x, abs=1e-6)
            assert row["rewards"] == pytest.approx(-((x - 1) ** 2), abs=1e-5)
            assert (row["truncateds"], row["terminateds"]) == (t == 5, t < 5 and x > 0.45)
            assert row["discounts"] == 1 - row["terminateds"]
            t = 0 if t == 5 or x > 0.45 else t


@pytest.fixture(scope="module")
def batch():
    return jaxrl.rollout(ENV, Constant(), KEY, num_envs=40, num_steps=17)


def test_every_row_is_a_real_transition(batch):
    assert batch.shape == (40, 17)
    assert batch["terminateds"].any()
    assert batch["truncateds"].any()
    assert_follows_the_rules(batch)


def test_the_rules_catch_a_lost_final_observation(batch):
    lost = dict(batch) | {"new_obs": jax.tree.map(lambda x: np.roll(x, -1, 1), batch["obs"])}
    with pytest.raises(AssertionError):
        assert_follows_the_rules(
            jaxrl.SampleBatch({k: jax.tree.map(lambda x: x[:, :-1], v) for k, v in lost.items()})
        )


def test_probabilities_and_starts(batch):
    expected = stats.norm.logpdf(batch["actions"][..., 0], 1, 0.5)
    np.testing.assert_allclose(batch["action_logp"], expected, atol=1e-5)
    np.testing.assert_allclose(batch["action_prob"], np.exp(expected), atol=1e-5)
    starts = batch["obs"]["x"][batch["t"] == 0]
    assert len(np.unique(starts)) == len(starts)


@pytest.mark.parametrize(("policy", "key"), [(Constant(), jax.random.key(1)), (Constant(2.0), KEY)])
def test_collections_have_distinct_ids(batch, policy, key):
    other = jaxrl.rollout(ENV, policy, key, num_envs=40, num_steps=17)
    assert not np.intersect1d(batch["eps_id"], other["eps_id"]).size


def test_unroll_continues_where_it_stopped():
    carry, parts = jax.vmap(ENV.reset)(keys(6)), []
    for key in keys(3, seed=1):
        carry, part = jaxrl.unroll(ENV, Constant(), carry, key, num_steps=7)
        parts.append(part)
    assert_follows_the_rules(jax.tree.map(lambda *xs: jnp.concatenate(xs, 1), *parts))


def test_actions_are_logged_before_they_are_clipped():
    env = jaxrl.Environment(Point(), Reach(limit=1.0))
    batch = jaxrl.rollout(env, Constant(3.0), KEY, 2, 2, deterministic=True)
    assert (batch["actions"] == 3).all()
    assert (batch["action_prob"] == 1).all()
    np.testing.assert_allclose(batch["new_obs"]["x"][0], [0.1, 0.2])


def test_a_broken_policy_gives_finite_rows_marked_as_diverged():
    collect = jax.vmap(lambda loc: jaxrl.rollout(ENV, Constant(loc), KEY, 2, 3))
    batch = collect(jnp.array([0.0, np.nan, np.inf]))
    assert is_finite(batch)
    assert batch["diverged"].sum((1, 2)).tolist() == [0, 6, 6]
    assert not batch["rewards"][1:].any()


def test_nan_logits_count_as_divergence():
    class Broken(jaxrl.Policy):
        def distribution(self, observation):
            return jaxrl.distributions.Categorical(jnp.full(3, np.nan))

    batch = jaxrl.rollout(ENV, Broken(), KEY, 2, 3)
    assert batch["diverged"].all()
    assert is_finite(batch)


def test_unroll_takes_over_from_step_without_logging_a_reset():
    state, _ = jax.vmap(ENV.reset)(keys(2))
    carry = jax.vmap(ENV.step)(state, jnp.array([[0.0], [9.0]]))
    _, batch = jaxrl.unroll(ENV, Constant(0.0, 0.01), carry, KEY, num_steps=2)
    assert batch["t"].tolist() == [[1, 2], [0, 1]]
    assert (batch["rewards"] < 0).all()
