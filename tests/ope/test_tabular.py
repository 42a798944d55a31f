import functools
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl import SampleBatch, ope
from tests.logs.samples import without
from tests.ope.tabular import (
    BEHAVIOR,
    GAMMA,
    TARGET,
    QTable,
    Table,
    action_values,
    simulate,
    value,
)

EXACT = QTable(action_values(TARGET))
WRONG = QTable(EXACT.values * np.array([0.4, 1.3]))
UNBIASED = {
    "IS": ope.ImportanceSampling,
    "trajectory IS": functools.partial(ope.ImportanceSampling, per_decision=False),
    "WIS": ope.WeightedImportanceSampling,
    "trajectory WIS": functools.partial(ope.WeightedImportanceSampling, per_decision=False),
    "DR": functools.partial(ope.DoublyRobust, q_model=WRONG),
    "WDR": functools.partial(ope.WeightedDoublyRobust, q_model=WRONG),
}
every = pytest.mark.parametrize("make", UNBIASED.values(), ids=UNBIASED)
LOGS = simulate(40_000)
BANDIT = simulate(20_000, horizon=1) | {"diverged": np.zeros(20_000, bool)}


def estimate(make, columns=LOGS, chances=TARGET, **options):
    estimator = make(Table(chances), GAMMA, num_resamples=0, **options)
    return {k: float(x) for k, x in estimator.estimate(SampleBatch(columns)).items()}


@every
def test_it_converges_with_ragged_episodes(make):
    assert estimate(make)["v_target"] == pytest.approx(value(TARGET), rel=0.015)
    assert value(BEHAVIOR) != pytest.approx(value(TARGET), rel=0.05)


def test_rllibs_normaliser_does_not():
    results = estimate(ope.WeightedImportanceSampling, keep_ended=False)
    assert results["v_target"] != pytest.approx(value(TARGET), rel=0.05)


@pytest.mark.parametrize("name", list(UNBIASED)[:4])
def test_on_policy_it_is_the_mean_return(name):
    results = estimate(UNBIASED[name], chances=BEHAVIOR)
    assert results["v_target"] == pytest.approx(results["v_behavior"], rel=1e-4)
    assert results["ess"] == pytest.approx(40_000, rel=1e-4)


@pytest.mark.parametrize("make", [ope.DoublyRobust, ope.WeightedDoublyRobust])
def test_a_right_model_makes_up_for_wrong_probabilities(make):
    wrong = LOGS | {"action_prob": np.where(LOGS["actions"], 0.35, 0.65)}
    assert estimate(make, wrong, q_model=EXACT)["v_target"] == pytest.approx(
        value(TARGET), rel=0.01
    )
    assert estimate(make, wrong, q_model=WRONG)["v_target"] != pytest.approx(
        value(TARGET), rel=0.05
    )


def test_the_direct_method_is_as_good_as_its_model():
    logs = without(LOGS, "action_prob")
    starts = LOGS["obs"]["state"][LOGS["t"] == 0]
    for model in (EXACT, WRONG):
        values = (TARGET * model.values[-1]).sum(axis=1)[starts]
        results = estimate(ope.DirectMethod, logs, q_model=model)
        assert (results["v_target"], results["v_target_std"]) == pytest.approx(
            (values.mean(), values.std()), rel=1e-4
        )
        assert np.isnan(results["ess"])


@pytest.mark.parametrize("name", ["WIS", "DR"])
@pytest.mark.parametrize(
    ("options", "chances"),
    [
        ({"deterministic": True}, np.eye(2)[[0, 0, 0]]),
        ({"epsilon_greedy": 0.5}, TARGET / 2 + 0.25),
        ({"deterministic": True, "epsilon_greedy": 0.2}, np.array([[0.9, 0.1]] * 3)),
    ],
)
def test_greedy_targets(name, options, chances):
    results = estimate(UNBIASED[name], **options)
    assert results["v_target"] == pytest.approx(value(chances), rel=0.03)


@pytest.mark.parametrize("name", ["IS", "WDR"])
def test_a_bandit(name):
    results = estimate(UNBIASED[name], BANDIT)
    assert results["v_target"] == pytest.approx(value(TARGET, horizon=1), rel=0.015)


def test_clipping_caps_each_product_and_leaves_ess_alone():
    ratios = TARGET[LOGS["obs"]["state"], LOGS["actions"]] / LOGS["action_prob"]
    weights = np.ones((40_000, 5))
    weights[LOGS["eps_id"], LOGS["t"]] = ratios
    capped = np.minimum(weights.cumprod(axis=1), 1.5)[LOGS["eps_id"], LOGS["t"]]
    expected = np.sum(capped * GAMMA ** LOGS["t"] * LOGS["rewards"]) / 40_000
    results = estimate(ope.ImportanceSampling, max_weight=1.5)
    assert results["v_target"] == pytest.approx(expected, rel=1e-4)
    assert results["ess"] == pytest.approx(estimate(ope.ImportanceSampling)["ess"])


def test_a_stack_of_policies_in_shuffled_rows():
    logs, stack = simulate(300), np.stack([TARGET, BEHAVIOR, TARGET[::-1]])
    shuffled = SampleBatch(logs).shuffle(jax.random.key(0))

    def run(chances, batch):
        return UNBIASED["WDR"](Table(chances), GAMMA).estimate(batch)

    together = jax.jit(jax.vmap(run, (0, None)))(stack, shuffled)
    for number, chances in enumerate(stack):
        alone = run(chances, SampleBatch(logs))
        for name, values in together.items():
            np.testing.assert_allclose(values[number], alone[name], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", ["IS", "WDR"])
def test_the_gradient_with_respect_to_the_policy(name):
    def at(chance):
        chances = jnp.stack([chance, 1 - chance]) * jnp.ones((3, 1))
        return UNBIASED[name](Table(chances), GAMMA).estimate(batch)["v_target"]

    batch = SampleBatch(simulate(300))
    run = jax.jit(jax.value_and_grad(at))
    np.testing.assert_allclose(run(0.6)[1], (run(0.61)[0] - run(0.59)[0]) / 0.02, rtol=0.01)


def test_a_step_with_a_placeholder_action_is_worth_nothing():
    ones = np.ones(20_000)
    logs = BANDIT | {"diverged": ones > 0, "rewards": 0 * ones, "action_prob": ones}
    assert estimate(UNBIASED["DR"], logs)["v_target"] == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize("name", ["WIS", "DR"])
def test_an_action_that_makes_the_physics_diverge_keeps_its_weight(name):
    logs = BANDIT | {"diverged": BANDIT["actions"] == 1, "rewards": 1.0 - BANDIT["actions"]}
    assert estimate(UNBIASED[name], logs)["v_target"] == pytest.approx(
        TARGET[:, 0].mean(), rel=0.03
    )


@pytest.mark.parametrize("action", [2, -1, 0.5, np.nan])
def test_an_action_that_is_no_choice_is_refused(action):
    logs = simulate(10)
    logs["actions"] = logs["actions"].astype(float)
    logs["actions"][3] = action
    with pytest.raises(ValueError, match=r"Row 3 .* none of the policy's choices"):
        estimate(ope.ImportanceSampling, logs)


def test_bad_models_and_options_are_named():
    logs = simulate(10)
    with pytest.raises(TypeError, match="needs a method q"):
        estimate(ope.DirectMethod, logs, q_model=None)
    with pytest.raises(TypeError, match="must be a pytree"):
        estimate(ope.DirectMethod, logs, q_model=types.SimpleNamespace(q=EXACT.q))
    with pytest.raises(ValueError, match=r"Row 0 .* not finite by the Q model"):
        estimate(ope.DirectMethod, logs, q_model=QTable(EXACT.values * np.nan))
    with pytest.raises(ValueError, match="one number"):
        estimate(ope.DirectMethod, logs, q_model=QTable(np.zeros((6, 3, 2, 2))))
    with pytest.raises(ValueError, match="confidence must be between 0 and 1, not 95"):
        estimate(ope.ImportanceSampling, logs, confidence=95)
