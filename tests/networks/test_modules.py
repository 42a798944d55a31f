"""Any module as the actor or the critic, and a critic that sees more than the actor."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from flax import linen, nnx

import jaxrl
from jaxrl.agents import MAPPO, PPO, SAC, IndependentPPO, IndependentSAC
from jaxrl.networks import GRU, MLP
from tests.agents.probes import AGENTS, modes, probe, seeing, train
from tests.multi_agent import games
from tests.networks.parts import LSTM, Keyed, untrained
from tests.toys import assert_trees_equal, is_finite

KEY = jax.random.key(0)


def module(function, **methods):
    call = linen.compact(lambda self, *inputs: function(*inputs))
    return type("Own", (linen.Module,), {"__call__": call, **methods})()


@pytest.mark.slow
@pytest.mark.parametrize("name", AGENTS)
def test_own_modules_learn_the_best_action(name, optimised):
    state, _ = train(probe(aim=1.0), AGENTS[name].replace(actor=Keyed(), critic=Keyed()))
    np.testing.assert_allclose(modes(state), [-0.5, 0.5], atol=0.15)


@pytest.mark.slow
@pytest.mark.parametrize("name", AGENTS)
def test_a_privileged_critic_values_what_the_actor_cannot_see(name, tmp_path, optimised):
    agent = AGENTS[name].replace(actor_keys=("clock",))
    state, _ = train(env := probe(signed=1.0, lifetime=0.05), agent)
    values = [state.value(seeing(sign)) for sign in (-1.0, 1.0)]
    np.testing.assert_allclose(values, [-1, 1], atol=0.15)
    assert np.ptp(modes(state)) == 0

    jaxrl.save_policy(tmp_path, state.policy)
    predictor = jaxrl.RLPredictor.from_checkpoint(tmp_path, env)
    np.testing.assert_allclose(
        predictor(pd.DataFrame({"clock": [0.0]}))["action0"], modes(state)[0], atol=1e-6
    )
    logs = jaxrl.rollout(env, predictor.policy, KEY, 8, 4)
    assert jaxrl.ope.compare(logs, {"own": tmp_path}, 0.9, ["is"]).table["ess"][0] > 31.99


def test_a_module_gets_normalised_floats_and_exact_integers_in_their_structure():
    seen = []
    spec = {"cell": jnp.zeros((), jnp.int32), "pose": (jnp.zeros((2, 2)), jnp.zeros(1)), "z": 0.0}
    spy = module(lambda x: seen.append(x) or jnp.ones(3))
    policy = jaxrl.NetworkPolicy.of(
        spy,
        jax.tree.map(jnp.asarray, spec),
        probe().action_spec(),
        KEY,
        actor_keys=("pose", "cell"),
    )
    moments = policy.normalizer.replace(mean=jnp.full(6, 1.0), variance=jnp.full(6, 4.0))
    observation = {"cell": 7, "pose": (jnp.full((2, 2), 5.0), jnp.array([-1.0])), "z": 9.0}
    policy.replace(normalizer=moments).distribution(observation)
    expected = {"cell": 7, "pose": (np.full((2, 2), 2.0), np.array([-1.0]))}
    assert_trees_equal(seen[-1], expected)
    assert seen[-1]["cell"].dtype == np.int32


def test_a_modules_constants_are_not_trained():
    class Fourier(linen.Module):
        sizes: list

        @linen.compact
        def __call__(self, x):
            rates = self.variable("constants", "rates", jnp.linspace, 1, 2, self.sizes[0])
            return linen.Dense(4)(jnp.sin(rates.value * x["sign"]))

    agent, env = PPO(actor=Fourier([3]), num_envs=4, num_steps=4, num_minibatches=1), probe(aim=1.0)
    before = agent.init(env, KEY)
    old, new = (x.policy.params["body"] for x in (before, agent.step(env, before)[0]))
    assert_trees_equal(new["constants"], old["constants"])
    assert np.any(new["params"]["Dense_0"]["kernel"] != old["params"]["Dense_0"]["kernel"])


def test_an_nnx_module_serves_through_flaxs_bridge():
    class Own(nnx.Module):
        def __init__(self, rngs):
            self.layer = nnx.Linear(1, 4, rngs=rngs)

        def __call__(self, x):
            return self.layer(x["sign"][None])

    agent = PPO(actor=nnx.bridge.ToLinen(Own), num_envs=4, num_steps=4, num_minibatches=1)
    state, metrics = agent.step(probe(aim=1.0), agent.init(probe(aim=1.0), KEY))
    assert is_finite(metrics["policy_loss"])
    assert np.ptp(modes(state)) > 0


def remembering(result):
    return module(result, initial_memory=lambda self: jnp.zeros(2))


@pytest.mark.parametrize(
    ("agent", "message"),
    [
        (PPO(actor=module(lambda x: jnp.ones((2, 3)))), r"actor, a Own, .* not float32\[2, 3\]"),
        (PPO(critic=module(lambda x: x["sign"])), r"critic, a Own, must give one vector"),
        (PPO(actor=module(lambda x: x)), "must give one vector of features"),
        (PPO(actor=Keyed("speed")), r"cannot be called with \(\{'clock'.*KeyError\('speed'\)"),
        (PPO(actor=Keyed(), actor_keys=("clock",)), r"KeyError\('sign'\)"),
        (PPO(actor_keys=("sing",)), "In actor_keys: There is no key 'sing'. Did you mean 'sign'"),
        (PPO(actor_keys="sign"), "a tuple of keys"),
        (PPO(actor=remembering(lambda m, x: m)), r"must return \(memory, features\)"),
        (PPO(actor=remembering(lambda m, x: (m[:1], m))), r"float32\[2\], .* float32\[1\]"),
        (PPO(actor=module(lambda x: linen.Dropout(0.5, (), False)(x["sign"][None]))), "dropout"),
        (PPO(actor=GRU), r"an instance, as in GRU\(...\)"),
        (PPO(critic=jnp.tanh), "must be a flax.linen.Module"),
        (SAC(critic=module(lambda x: x["sign"][None])), r"critic, .* with \(.*, float32\[1\]\)"),
        (SAC(actor=GRU(4)), "SAC cannot train a network with memory: it replays single steps"),
    ],
)
def test_mistakes_are_named_before_anything_runs(agent, message):
    with pytest.raises((ValueError, TypeError), match=message):
        jax.eval_shape(lambda key: agent.init(probe(), key), KEY)


@pytest.mark.parametrize("actor", [MLP((4,), "relu"), GRU(4), Keyed(), LSTM()], ids=type)
def test_a_saved_policy_comes_back_whole(actor, tmp_path):
    policy = untrained(actor, probe(), actor_keys=("sign",))
    jaxrl.save_policy(tmp_path, policy)
    if not isinstance(actor, MLP | GRU):
        with pytest.raises(ValueError, match=f"class {type(actor).__name__}, whose code is not"):
            jaxrl.load_policy(tmp_path)
    for template in (actor, policy, [Keyed("clock"), LSTM(3), actor]):
        assert_trees_equal(jaxrl.load_policy(tmp_path, template), policy)


def test_another_module_than_the_saved_one_is_refused(tmp_path):
    jaxrl.save_policy(tmp_path, untrained(Keyed(), probe()))
    with pytest.raises(ValueError, match=r"actor\.name_of is clock, and was saved as sign"):
        jaxrl.load_policy(tmp_path, Keyed("clock"))
    edited = module(lambda x: linen.Dense(16)(x["sign"][None]))
    type(edited).__name__ = "Keyed"
    with pytest.raises(ValueError, match=r"does not fit the template: body/params/\w+/"):
        jaxrl.load_policy(tmp_path, edited)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("team", "learner"),
    [
        (MAPPO, PPO(actor=LSTM(), critic=Keyed("velocity"), actor_keys=("position",))),
        (IndependentPPO, PPO(actor=GRU(4))),
        (IndependentSAC, SAC(actor=Keyed("position"), critic=Keyed("velocity"), warmup_steps=0)),
    ],
)
def test_several_agents(team, learner, tmp_path):
    whole = jaxrl.suite.load("point_mass", "easy", engine="native").replace(time_limit=0.1)
    env = jaxrl.multi_agent.split(whole, {"x": [0], "y": [1]}, observation="full")
    config = jaxrl.MultiAgentConfig.from_dict({"multiagent": {}})
    agent = team(config, learner.replace(num_envs=4, num_steps=8))
    start = agent.init(env, KEY)
    state, metrics = agent.train(env, start, 2)
    assert is_finite([x for name, x in metrics.items() if "loss" in name])
    pairs = zip(*(jax.tree.leaves(x.policy.policies) for x in (start, state)), strict=True)
    assert sum(np.any(a != b) for a, b in pairs) > 6

    jaxrl.save_policy(tmp_path, state.policy)
    policy = jaxrl.load_policy(tmp_path, learner.actor)
    logs = jaxrl.multi_agent.rollout(env, policy, KEY, 3, 10)
    shared = policy.policies["default_policy"]
    for target, rows in (policy, policy.joint_batch(logs)), (shared, logs["default_policy"]):
        found = jaxrl.ope.ImportanceSampling(target, 1.0).action_log_likelihood(rows)
        np.testing.assert_allclose(found, rows["action_logp"], atol=2e-3)


def test_a_module_is_not_taken_for_the_built_in_one_of_its_name(tmp_path):
    sizes = {"num_envs": 2, "num_steps": 4, "num_minibatches": 1, "eval_episodes": 2}

    def stop(run):
        assert run.policy.actor == GRU(3)
        raise InterruptedError

    with pytest.raises(InterruptedError):
        jaxrl.train(probe(), tmp_path, actor=GRU(3), callback=stop, **sizes)
    with pytest.raises(ValueError, match=r"actor is GRU\(...\).*Give the actor again"):
        jaxrl.train(probe(), tmp_path, resume=True)
    with pytest.raises(ValueError, match=r"actor\.size 3, and cannot be resumed with 4"):
        jaxrl.train(probe(), tmp_path, resume=True, actor=GRU(4))


@pytest.mark.slow
def test_each_policy_may_have_its_own_networks():
    policies = {"up": (None, None, None, {"actor": LSTM(2)}), "down": (None, None, None, {})}
    agent = MAPPO(games.config(policies=policies), PPO(num_envs=4, num_steps=8, critic=GRU(2)))
    env = games.Signs(length=3)
    state, metrics = agent.step(env, agent.init(env, KEY))
    assert {k: x.has_memory for k, x in state.policy.policies.items()} == {
        "up": True,
        "down": False,
    }
    assert is_finite(metrics["value_loss"])
