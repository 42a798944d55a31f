import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl import MultiAgentConfig, PolicySpec
from jaxrl.agents import MAPPO, PPO, IndependentPPO, IndependentSAC
from jaxrl.agents.replay import Replay
from jaxrl.multi_agent import JointPolicy
from tests.agents.probes import AGENTS
from tests.multi_agent.games import MAPPING, PAYOFFS, Signs, Table, TwoRooms, config
from tests.toys import Constant, assert_trees_equal, is_finite, keys

KEY = jax.random.key(0)
LEARNERS = {"ppo": IndependentPPO, "mappo": MAPPO, "sac": IndependentSAC}


def make(name, **block):
    return LEARNERS[name](config(**block), AGENTS[name[-3:]])


def train(agent, env, policies=None):
    return agent.train(env, agent.init(env, KEY, policies), 60)


def modes(state, name):
    policy = state.policy.policies[name]
    return np.ravel([policy.distribution({"sign": jnp.array(x)}).mode() for x in (-1.0, 1.0)])


@pytest.mark.parametrize(
    "name",
    [
        pytest.param("ppo", marks=pytest.mark.slow),
        "mappo",
        pytest.param("sac", marks=pytest.mark.slow),
    ],
)
def test_each_policy_finds_its_own_best_action_despite_divergence(name):
    state, metrics = train(make(name), Signs(failure_rate=0.2))
    assert modes(state, "up") == pytest.approx([-0.5, 0.5], abs=0.07)
    assert modes(state, "down") == pytest.approx([0.5, -0.5], abs=0.07)
    assert is_finite((state.policy, metrics))
    assert (metrics["episodes"] == 32 * 16).all()
    assert metrics["diverged"].mean() == pytest.approx(0.2 * 32 * 16, rel=0.05)
    mean = (2 * metrics["episode_return/up"] + metrics["episode_return/down"]) / 3
    np.testing.assert_allclose(metrics["episode_return"], mean, rtol=1e-5)


@pytest.mark.parametrize("name", [pytest.param("ppo", marks=pytest.mark.slow), "mappo"])
def test_only_a_central_critic_sees_the_global_state(name):
    state, _ = train(make(name), Signs(bonus=10.0, length=2))
    values = [state.value("up", {"sign": 1.0}, {"secret": x}) for x in (-1.0, 1.0)]
    # With the step unseen, the value is between the last's 10 and the first's 18.
    assert values == pytest.approx([-14, 14] if name == "mappo" else [0, 0], abs=2)


@pytest.mark.parametrize(
    ("name", "trained"),
    [
        ("mappo", ["up"]),
        pytest.param("sac", lambda name, batch: name == "up", marks=pytest.mark.slow),
    ],
)
def test_a_policy_that_is_not_trained_keeps_its_bits(name, trained):
    specs = {"up": PolicySpec(config={"hidden_sizes": [5]}), "down": PolicySpec()}
    agent = make(name, policies=specs | {"idle": PolicySpec()}, policies_to_train=trained)
    start = agent.init(Signs(), KEY)
    state, metrics = agent.train(Signs(), start, 4)
    for frozen in ("down", "idle"):
        assert_trees_equal(state.policy.policies[frozen], start.policy.policies[frozen])
    assert state.policy.policies["up"].hidden_sizes == (5,)
    assert np.abs(modes(state, "up") - modes(start, "up")).min() > 1e-3
    assert ("value_loss/up" in metrics, "value_loss/down" in metrics) == (True, False)
    assert jax.tree.map(jax.typeof, state) == jax.tree.map(jax.typeof, start)


def test_a_best_response_to_a_scripted_opponent():
    block = {"policies": ["p0", "p1"], "policy_mapping_fn": MAPPING, "policies_to_train": ["p0"]}
    block["observation_fn"] = lambda rooms: rooms | {0: jax.nn.one_hot(rooms[0], 3)}
    agent = IndependentPPO(MultiAgentConfig.from_dict(block), AGENTS["ppo"])
    _, metrics = train(agent, TwoRooms(), {"p1": Table(jnp.ones(3))})
    # Against action 1, it should disagree in room 0, and agree in room 2.
    best = PAYOFFS[:, 0, 0, 1] + PAYOFFS[:, 2, 1, 1]
    assert [metrics[f"episode_return/p{i}"][-1] for i in (0, 1)] == pytest.approx(best, abs=0.15)


@pytest.mark.slow
def test_a_policys_own_hyperparameters_hold_in_a_sweep():
    specs = {"up": PolicySpec(), "down": PolicySpec(config={"learning_rate": 0.0})}
    agent = make("ppo", policies=specs)

    def moved(rate, key):
        swept = agent.replace(learner=agent.learner.replace(learning_rate=rate))
        state, _ = swept.step(Signs(), swept.init(Signs(), key))
        return {name: (x.log_scale != 0).all() for name, x in state.policy.policies.items()}

    found = jax.vmap(moved)(jnp.array([0, 1e-3]), keys(2))
    assert (found["up"].tolist(), found["down"].tolist()) == ([False, True], [False, False])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mode", "unit", "first_update"),
    [("lockstep", "env_steps", 5), ("independent", "agent_steps", 1)],
)
def test_replay_mode_and_the_unit_of_steps(mode, unit, first_update, monkeypatch):
    sample, drawn = Replay.sample, {}

    def spy(replay, *arguments):
        columns, valid = sample(replay, *arguments)
        name, own = {4: "down", 8: "up"}[replay._usable.shape[1]], ("eps_id", "t", "agent_index")
        rows = jnp.stack([columns[x] for x in own], axis=1)
        jax.debug.callback(lambda rows: drawn.update({name: np.asarray(rows)}), rows)
        return columns, valid

    monkeypatch.setattr(Replay, "sample", spy)
    sizes = {"num_envs": 4, "num_steps": 5, "num_updates": 2, "batch_size": 16}
    sac = AGENTS["sac"].replace(buffer_size=120, warmup_steps=120, hidden_sizes=(), **sizes)
    agent, env = IndependentSAC(config(replay_mode=mode, count_steps_by=unit), sac), Signs(length=4)
    state, metrics = jax.block_until_ready(agent.train(env, agent.init(env, KEY), 7))

    assert agent.steps_per_iteration(env) * (first_update + 1) == 120
    assert np.flatnonzero(metrics["value_loss"])[0] == first_update
    assert state.replay["up"].to_batch().shape == (8, 5 * (first_update + 1))
    up, down = drawn["up"], drawn["down"]
    assert set(up[:, 2]) == {1, 2}
    if mode == "lockstep":
        np.testing.assert_array_equal(up[:, :2], np.repeat(down[:, :2], 2, axis=0))
        assert up[:, 2].tolist() == [1, 2] * 32
    else:
        assert up.shape == down.shape == (32, 3)
        assert (up[:, :2] == down[:, :2]).all(axis=1).mean() < 0.3


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (PolicySpec(config={"gama": 0.5}), "policy 'up': .* Did you mean 'gamma'"),
        (PolicySpec(config={"learning_rate": "3e-4"}), "learning_rate of policy 'up' is text"),
        (PolicySpec(config={"num_envs": 2}), "cannot have its own num_envs"),
        (PolicySpec(config={"num_minibatches": 7}), r"num_minibatches \(7\) must divide"),
        (PolicySpec(Constant), "Leave it out of policies_to_train"),
    ],
)
def test_a_policy_that_cannot_be_trained_is_named(spec, message):
    with pytest.raises(ValueError, match=message):
        make("ppo", policies={"up": spec, "down": PolicySpec()}).init(Signs(), KEY)


def test_a_run_that_would_not_do_as_configured_says_so(caplog):
    def start(agent, policies=None):
        return jax.eval_shape(agent.init, Signs(), KEY, policies)

    state = start(make("ppo"))
    swapped = make("ppo", policy_mapping_fn={"z": "down", "a": "up", "m": "up"})
    with pytest.raises(ValueError, match="The state maps"):
        jax.eval_shape(swapped.step, Signs(), state)
    with pytest.raises(ValueError, match="adaptive_scale=True"):
        start(make("sac"), state.policy.policies)
    with pytest.raises(TypeError, match="a dict by id"):
        start(make("ppo"), state.policy)
    start(make("ppo", policies=["up", "down", "idle"], policies_to_train=["idle"]))
    assert "no policy will learn" in caplog.text


def test_arguments_of_the_wrong_kind_are_named():
    with pytest.raises(TypeError, match=r"MultiAgentConfig\.from_dict"):
        MAPPO({"policies": ["a"]}).init(Signs(), KEY)
    with pytest.raises(TypeError, match="learner must be a SAC"):
        IndependentSAC(config(), PPO()).init(Signs(), KEY)
    with pytest.raises(TypeError, match="must be one agent's Policy"):
        MAPPO(config()).init(Signs(), KEY, {"up": JointPolicy({}, ())})
