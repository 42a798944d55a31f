import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from dm_env import specs
from scipy.stats import norm

import jaxrl
from jaxrl import MultiAgentConfig, PolicySpec
from jaxrl.multi_agent import JointPolicy, rollout
from tests.multi_agent.games import Signs, Table, TwoRooms, config
from tests.toys import Constant, assert_trees_equal, is_finite

KEY = jax.random.key(0)
CONSTANTS = {"up": Constant(0.2, 0.5), "down": Constant(-0.7, 0.3)}


@pytest.fixture(scope="module")
def batch():
    env = Signs(length=3, failure_rate=0.2)
    return rollout(env, JointPolicy.create(env, config(), KEY, CONSTANTS), KEY, 200, 7)


def test_each_row_is_its_own_agents(batch):
    assert (batch.env_steps(), batch.agent_steps()) == (1400, 4200)
    assert (batch["up"].shape, batch["down"].shape) == ((400, 7), (200, 7))
    assert batch["up"]["agent_index"][:4, 0].tolist() == [1, 2, 1, 2]
    assert (batch["down"]["agent_index"] == 0).all()
    for name, gain in (("up", 0.5), ("down", -0.5)):
        rows, policy = batch[name], CONSTANTS[name]
        actions = rows["actions"][..., 0]
        rewards = -((np.clip(actions, -1, 1) - gain * rows["obs"]["sign"]) ** 2)
        np.testing.assert_allclose(rows["rewards"], rewards * ~rows["diverged"], atol=1e-6)
        logp = norm.logpdf(actions, policy.loc, policy.scale)
        np.testing.assert_allclose(rows["action_logp"], logp, atol=1e-5)


def test_agents_draw_apart_and_end_together(batch):
    up, down = batch["up"], batch["down"]
    draws = [up["actions"][::2], up["actions"][1::2], down["actions"]]
    assert np.abs(np.corrcoef([x.ravel() for x in draws]) - np.eye(3)).max() < 0.1
    for name in ("eps_id", "t", "terminateds", "diverged"):
        np.testing.assert_array_equal(up[name], np.repeat(down[name], 2, axis=0))
    np.testing.assert_array_equal(down["terminateds"], (down["t"] == 2) | down["diverged"])
    assert down["diverged"].sum() / (down["t"] == 0).sum() == pytest.approx(0.2, abs=0.05)
    assert is_finite(batch)


@pytest.mark.parametrize("suffix", ["parquet", "json"])
def test_a_rollout_survives_a_file(batch, tmp_path, suffix):
    jaxrl.write_batch(tmp_path / f"log.{suffix}", batch)
    policy = JointPolicy(CONSTANTS, {"z": "up", "a": "down", "m": "up"})
    read = policy.joint_batch(jaxrl.read_batch(tmp_path / f"log.{suffix}"))
    for name, column in policy.joint_batch(batch).items():
        if name != "new_obs" or suffix == "parquet":
            assert_trees_equal(read[name], column)


def test_a_shared_policy_is_called_once_and_the_mapping_not_at_run_time():
    calls = []

    class Counted(Constant):
        def distribution(self, observation):
            calls.append("policy")
            return super().distribution(observation)

    def mapping(agent):
        calls.append(agent)
        return "up"

    block = config(
        policies={"up": PolicySpec(Counted, config={"loc": 0.3})}, policy_mapping_fn=mapping
    )

    @jax.jit
    def run(key):
        policy = JointPolicy.create(Signs(), block, key)
        calls[:] = [x for x in calls if x != "policy"]  # which was tried on each agent's spaces
        return rollout(Signs(), policy, key, 2, 4, True)

    assert all((run(jax.random.key(seed))["up"]["actions"] == 0.3).all() for seed in range(2))
    assert calls == ["a", "m", "z", "policy"]


def test_observation_fn_is_what_policies_see_and_logs_hold():
    def observe(agent_obs, worker, base_env, policies, episode, global_state, **kw):
        secret = global_state["secret"]
        return {x: jnp.stack([own["sign"], secret]) for x, own in agent_obs.items()} | {"extra": 1}

    env = Signs(bonus=100.0)
    policy = JointPolicy.create(env, config(observation_fn=observe), KEY)
    rows = rollout(env, policy, KEY, 8, 4)["down"]
    assert policy.policies["down"].layout == (("", (2,)),)
    for name in ("obs", "new_obs"):
        np.testing.assert_array_equal(rows[name][..., 1], np.sign(rows["rewards"]))


def test_an_observation_that_is_not_finite_is_a_divergence():
    block = config(observation_fn=lambda obs: {x: jnp.sqrt(obs["z"]["sign"]) for x in obs})
    rows = rollout(Signs(), JointPolicy.create(Signs(), block, KEY), KEY, 8, 4)["down"]
    assert is_finite(rows)
    np.testing.assert_array_equal(rows["diverged"], rows["obs"] == 0)


def test_a_specs_spaces_and_config_make_its_policy():
    spaces = gymnasium.spaces
    seen = spaces.Dict({"sign": spaces.Box(-1, 1, ())})
    policies = {
        "up": [None, seen, spaces.Box(0, 0.5, (1,)), {"hidden_sizes": [3], "gamma": 0.5}],
        "down": PolicySpec(),
        "spare": PolicySpec(None, specs.Array((7,), float), spaces.Discrete(5)),
        "reserve": PolicySpec(),
    }
    made = jax.eval_shape(lambda: JointPolicy.create(Signs(), config(policies=policies), KEY))
    assert (*made.policies["spare"].choices[0].counts, made.policies["up"].hidden_sizes) == (
        5,
        (3,),
    )
    assert made.policies["reserve"].layout == (("sign", ()),)
    del policies["spare"], policies["reserve"]
    made = JointPolicy.create(Signs(), config(policies=policies), KEY).policies
    assert [np.ravel(made[x].bounds).tolist() for x in ("up", "down")] == [[0, 0.5], [-1, 1]]


def uneven(observations):
    return observations | {"m": {"sign": jnp.zeros(2)}}


@pytest.mark.parametrize(
    ("block", "message"),
    [
        ({"policy_mapping_fn": None}, "'a' is not mapped .* no policy_mapping_fn"),
        ({"policy_mapping_fn": {"z": "up", "a": "up"}}, "does not map agent 'm'"),
        ({"policy_mapping_fn": lambda agent: "upp"}, "unknown policy.* Did you mean 'up'"),
        ({"policy_mapping_fn": lambda agent, episode: episode.id}, "any episode, .* is None"),
        ({"observation_fn": lambda obs: {"z": 1.0}}, "must return a dict with each of"),
        ({"observation_fn": uneven}, r"'up' needs one kind of observation, .* 'm' has .*\(2,\)"),
        (
            {"observation_fn": uneven, "policies": ["idle", "up", "down"]},
            "No agent is mapped to policy 'idle'",
        ),
        (
            {"policies": {"up": PolicySpec(), "down": [None, None, specs.Array((2,), float), {}]}},
            r"its action_space has floats of shape \(2,\), and agent 'a' has .* \(1,\)",
        ),
        ({"policies": {"up": PolicySpec(), "down": PolicySpec("a.B")}}, "must subclass"),
        ({"policies": {"up": PolicySpec(), "down": PolicySpec(None, 3)}}, "A space must be"),
    ],
)
def test_a_mistake_raises_before_anything_runs(block, message):
    with pytest.raises(ValueError, match=message):
        jax.eval_shape(lambda: JointPolicy.create(Signs(), config(**block), KEY))


def test_agents_have_one_order():
    gains = (("a10", 0), ("b", 0), ("a2", 0))
    assert Signs(gains=gains).agents == ("a2", "a10", "b")


def test_a_policy_must_fit_its_environment():
    table = Table(jnp.full(3, 0.5))
    with pytest.raises(ValueError, match=r"maps the agents \[0\], and the environment has \[0, 1"):
        rollout(TwoRooms(), JointPolicy({"p": table}, {0: "p"}), KEY)
    with pytest.raises(ValueError, match="Agent 1 is mapped to an unknown policy"):
        JointPolicy({"p": table}, {0: "p", 1: "q"})
    wide = jax.eval_shape(
        lambda: jaxrl.MLPPolicy.create({"sign": KEY}, specs.Array((2,), float), KEY)
    )
    with pytest.raises(ValueError, match="Policy 'down' does not fit agent 'a'"):
        jax.eval_shape(lambda x: JointPolicy.create(Signs(), config(), KEY, {"down": x}), wide)
    with pytest.raises(TypeError, match="must be a JointPolicy"):
        rollout(TwoRooms(), {"p": table}, KEY)
    with pytest.raises(ValueError, match="There is no policy 'p'"):
        JointPolicy.create(TwoRooms(), MultiAgentConfig.from_dict({}), KEY, {"p": table})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"reward": {0: 1.0}}, r"reward needs an entry for each of \[0, 1\], and has \[0\]"),
        ({"reward": jnp.ones(2)}, "reward of 0 must be a scalar"),
        ({"observation": 0}, "observation needs an entry .* is no dict"),
        ({"discount": {0: 1, 1: 1}}, "All agents end together"),
    ],
)
def test_a_faulty_environment_is_named(change, message):
    class Faulty(TwoRooms):
        def step(self, room, actions):
            room, timestep = super().step(room, actions)
            return room, timestep._replace(**change)

    with pytest.raises(ValueError, match=message):
        rollout(Faulty(), JointPolicy({"p": Table(jnp.full(3, 0.5))}, {0: "p", 1: "p"}), KEY)
