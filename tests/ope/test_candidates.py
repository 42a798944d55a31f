"""Targets and logging policies in each of the forms that they may take."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from jaxrl import SampleBatch, ope
from jaxrl.distributions import Categorical
from tests.ope.tabular import BEHAVIOR, GAMMA, REWARDS, TARGET, simulate
from tests.toys import Constant

COLUMNS = simulate(300)
THEIRS = TARGET[COLUMNS["obs"]["state"], COLUMNS["actions"]]
LOGS = SampleBatch(COLUMNS | {"theirs": THEIRS, "logged": np.log(THEIRS)})


def value(policy, batch=LOGS, **options):
    estimator = ope.ImportanceSampling(policy, GAMMA, num_resamples=0, **options)
    return float(estimator.estimate(batch)["v_target"])


def by_loop(chances):
    total, weight, c = 0, 1, COLUMNS
    for state, action, reward, t in zip(
        c["obs"]["state"], c["actions"], c["rewards"], c["t"], strict=True
    ):
        weight = (weight if t else 1) * chances[state, action] / BEHAVIOR[state, action]
        total += GAMMA**t * weight * reward
    return total / 300


@pytest.mark.parametrize(
    ("candidate", "chances"),
    [
        (ope.LoggedTarget("theirs"), TARGET),
        (ope.LoggedTarget("logged", log=True), TARGET),
        (lambda obs: jnp.asarray(TARGET)[obs["state"]], TARGET),
        (lambda obs: Categorical(jnp.log(TARGET)[obs["state"]]), TARGET),
        (lambda obs: obs["state"] % 2, np.eye(2)[[0, 1, 0]]),
        ("uniform", np.full((3, 2), 0.5)),
        (ope.Uniform(4), np.full((3, 2), 0.25)),
    ],
)
def test_each_form_of_a_target(candidate, chances):
    assert value(candidate) == pytest.approx(by_loop(chances), rel=1e-4)


@pytest.mark.parametrize(
    ("candidate", "error", "message"),
    [
        (ope.LoggedTarget("mine"), ValueError, "no column 'mine'"),
        (ope.LoggedTarget("logged"), ValueError, "Row 0 .* no probability in the column 'logged'"),
        (lambda obs: jnp.array([0.7, 0.7]), ValueError, "do not sum to 1"),
        (lambda obs: jnp.ones((2, 2)), ValueError, r"gives the shape \(2, 2\)"),
        (lambda obs: 0.5, ValueError, "the function gives one float"),
        (lambda obs: 1 if obs["state"] else 0, TypeError, "jnp.where in place of `if`"),
        ("random", TypeError, 'a function or "uniform"'),
    ],
)
def test_a_bad_target_is_named(candidate, error, message):
    with pytest.raises(error, match=message):
        value(candidate)


def test_a_column_serves_no_model():
    with pytest.raises(ValueError, match="says nothing of the actions that were not logged"):
        ope.DirectMethod(ope.LoggedTarget("theirs"), GAMMA).train(LOGS)


def test_logs_of_several_policies_are_weighted_against_their_mixture():
    rng, means, counts = np.random.default_rng(0), np.array([0.0, 1.5]), [300, 900]
    locs = np.repeat(means, counts)[:, None]
    actions = rng.normal(locs, 0.5, (1200, 2))
    rows = {"obs": 0 * actions, "actions": actions[..., None], "rewards": actions}
    batch = SampleBatch(rows | {"action_logp": stats.norm.logpdf(actions, locs, 0.5)})

    def so_far(loc):
        return stats.norm.pdf(actions, loc, 0.5).cumprod(axis=1)

    weights = so_far(1.2) / (0.25 * so_far(0.0) + 0.75 * so_far(1.5))
    expected = np.mean((weights * actions) @ [1, GAMMA])
    loggers = [Constant(x) for x in means]
    assert value(Constant(1.2), batch, behavior=loggers) == pytest.approx(expected, rel=1e-3)
    bare, given = batch.replace(action_logp=None), ope.Mixture(loggers, counts)
    ids, t = np.divmod(np.arange(2400), 2)
    shuffled = bare.flatten().replace(eps_id=ids, t=t).shuffle(jax.random.key(0))
    assert value(Constant(1.2), shuffled, behavior=given) == pytest.approx(expected, rel=1e-3)
    with pytest.raises(ValueError, match="that no policy of `behavior` gives"):
        value(Constant(1.2), batch, behavior=[Constant(0.0), Constant(1.0)])
    result = ope.compare(bare, {"a": Constant(1.2)}, GAMMA, ["is"], behavior=given)
    assert result.table["v_target"][0] == pytest.approx(expected, rel=1e-3)
    with pytest.raises(ValueError, match=r"behavior=Mixture\(policies, shares\)"):
        value(Constant(1.2), bare, behavior=loggers)


def test_a_function_is_valued_as_it_is_now():
    def policy(obs):
        return jnp.asarray(chances)[obs["state"]]

    for chances in (TARGET, 1 - TARGET):
        assert value(policy) == pytest.approx(by_loop(chances), rel=1e-4)


def test_no_behaviour_is_fitted_to_logs_without_observations():
    with pytest.raises(ValueError, match="A model needs observations"):
        ope.compare(LOGS.replace(obs=None, action_prob=None), ["uniform"])


@pytest.mark.slow
def test_a_fitted_behaviour_serves_a_rule_beside_other_candidates():
    candidates = {"rule": lambda obs: obs["state"] % 2, "uniform": "uniform"}
    bare = SampleBatch(simulate(3000, horizon=1)).replace(action_prob=None)
    found = ope.compare(bare, candidates, GAMMA, ["wis"]).table.set_index("policy")["v_target"]
    exact = {"rule": REWARDS[[0, 1, 2], [0, 1, 0]].mean(), "uniform": REWARDS.mean()}
    assert found.to_dict() == pytest.approx(exact, abs=0.06)
