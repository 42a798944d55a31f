import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct

import jaxrl
from jaxrl import ope
from jaxrl.multi_agent import JointPolicy, rollout
from tests.multi_agent.games import Table, TwoRooms, tables, values
from tests.toys import assert_trees_equal

KEY, GAMMA = jax.random.key(0), 0.9
LOGGED, TARGET = [0.5, 0.4, 0.6], ([0.2, 0.3, 0.9], [0.8, 0.1, 0.8])
SHARED = JointPolicy(
    {"default_policy": Table(jnp.array(LOGGED))}, dict.fromkeys([0, 1], "default_policy")
)


class Nothing(struct.PyTreeNode):
    def q(self, observation, action, steps_left):
        return 0.0


@pytest.fixture(scope="module")
def logs():
    return rollout(TwoRooms(), SHARED, KEY, 20_000, 2)


def assert_finds(estimate, truth):
    assert estimate["v_target_low"] < truth < estimate["v_target_high"]
    assert estimate["v_target"] == pytest.approx(truth, rel=0.03)


@pytest.mark.parametrize("kind", [ope.ImportanceSampling, ope.WeightedImportanceSampling])
@pytest.mark.parametrize("agent", [None, 1])
def test_a_joint_policys_value(logs, kind, agent):
    policy, truths = tables(*TARGET), values(*TARGET, GAMMA)
    estimate = kind(policy, GAMMA, confidence=0.999).estimate(
        policy.joint_batch(logs, reward_of=agent)
    )
    assert_finds(estimate, truths.mean() if agent is None else truths[agent])
    alone = values(TARGET[0], LOGGED, GAMMA), values(LOGGED, TARGET[1], GAMMA)
    assert min(abs(x.mean() / truths.mean() - 1) for x in alone) > 0.05  # so one ratio would miss


def test_the_agents_modes_with_exploration(logs):
    policy = tables(*TARGET)
    estimator = ope.ImportanceSampling(policy, GAMMA, deterministic=True, epsilon_greedy=0.2)
    truth = values(*np.where(np.array(TARGET) > 0.5, 0.9, 0.1), GAMMA).mean()
    assert_finds(estimator.replace(confidence=0.999).estimate(policy.joint_batch(logs)), truth)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "model"), [(ope.DirectMethod, ope.FittedQ), (ope.ModelBased, ope.DynamicsEnsemble)]
)
@pytest.mark.usefixtures("optimised")
def test_fitted_models_take_joint_actions(logs, kind, model):
    policy = tables(*TARGET)
    rows = policy.joint_batch(logs)
    estimate = kind(policy, GAMMA, model(num_updates=400)).train(rows)[0].estimate(rows)
    assert estimate["v_target"] == pytest.approx(values(*TARGET, GAMMA).mean(), rel=0.04)


def test_agents_that_share_a_policy_all_take_it_up(logs):
    policy = Table(jnp.array(TARGET[0]))
    truth = values(TARGET[0], TARGET[0], GAMMA).mean()
    assert_finds(ope.ImportanceSampling(policy, GAMMA, confidence=0.999).estimate(logs), truth)
    alone = (values(TARGET[0], LOGGED, GAMMA)[0] + values(LOGGED, TARGET[0], GAMMA)[1]) / 2
    assert abs(alone / truth - 1) > 0.05
    with pytest.raises(ValueError, match="several agents that share a policy"):
        ope.DirectMethod(policy, GAMMA, Nothing(), num_resamples=0).estimate(logs)


def test_agents_of_one_episode_are_not_taken_for_independent_evidence(logs):
    rows = logs["default_policy"].flatten()[:400]
    one = rows[rows["agent_index"] == 0]
    copies = [one.replace(agent_index=one["agent_index"][:, None] + i) for i in range(9)]
    clones = jax.tree.map(lambda *x: jnp.concatenate(x), *copies).shuffle(KEY)
    estimator = ope.WeightedImportanceSampling(Table(jnp.array(LOGGED)), GAMMA)
    alone, cloned = (estimator.estimate(x) for x in (one, clones))
    assert cloned["v_target"] == pytest.approx(alone["v_target"].item(), rel=1e-5)
    assert cloned["ess"] == pytest.approx(alone["ess"].item(), rel=1e-3)
    widths = [float(x["v_target_high"] - x["v_target_low"]) for x in (alone, cloned)]
    assert widths[1] == pytest.approx(widths[0], rel=0.2)


def test_rows_are_matched_by_episode_and_step_and_not_by_place(logs):
    rows, policy = logs["default_policy"].flatten()[:40], tables(*TARGET)
    expected = policy.joint_batch(jaxrl.MultiAgentBatch({"any": rows}, 20))
    backwards = JointPolicy(policy.policies, policy.mapping[::-1])
    assert_trees_equal(backwards.joint_batch(jaxrl.MultiAgentBatch({"any": rows}, 20)), expected)
    theirs = rows.replace(agent_index=1 - rows["agent_index"])
    theirs = jaxrl.MultiAgentBatch({f"p{i}": theirs[rows["agent_index"] == i] for i in (0, 1)}, 20)
    with pytest.raises(ValueError, match="Pass `agents=`"):
        policy.joint_batch(theirs)
    assert_trees_equal(policy.joint_batch(theirs, agents=[1, 0]), expected)

    apart = {
        f"p{i}": rows[rows["agent_index"] == i].shuffle(jax.random.key(i)).replace(agent_index=None)
        for i in (0, 1)
    }
    assert_trees_equal(policy.joint_batch(jaxrl.MultiAgentBatch(apart, 20)), expected)
    apart["p1"] = apart["p1"].replace(action_logp=None)
    joined = policy.joint_batch(jaxrl.MultiAgentBatch(apart, 20))
    np.testing.assert_allclose(joined["action_logp"], expected["action_logp"], rtol=1e-6)

    for batches, message in [
        (apart | {"p1": apart["p1"][1:]}, "Every agent must act at every step"),
        ({"p0": apart["p0"]}, "Agent 1 must have rows under one policy, not 0"),
        ({"other": apart["p0"]}, "lacks these columns: agent_index"),
        ({"any": rows.replace(agent_index=rows["agent_index"] + 5)}, "has the agent_index 5"),
    ]:
        with pytest.raises(ValueError, match=message):
            policy.joint_batch(jaxrl.MultiAgentBatch(batches, 20))
    with pytest.raises(ValueError, match=r"has \['p0', 'p1'\]. .*joint_batch"):
        ope.ImportanceSampling(policy, GAMMA).estimate(jaxrl.MultiAgentBatch(apart, 20))
    with pytest.raises(ValueError, match="joint_batch"):
        ope.ImportanceSampling(policy, GAMMA).estimate(rows)
