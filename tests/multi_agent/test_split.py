import functools
import json
import os
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from jaxrl import multi_agent, wrappers
from jaxrl.multi_agent import split
from jaxrl.suite.base import SuiteTask
from tests.toys import Point, Reach, assert_trees_equal, is_finite, keys

FACTORISATIONS = Path(os.environ.get("JAXRL_TEST_DATA", "missing"), "mamujoco_factorisations.json")
SCATTERED = {"odd": ["ffoot", 1, "fthigh"], "even": ["fshin", "bthigh"], "last": ["bfoot"]}
PLACES = {"odd": [5, 1, 3], "even": [4, 0], "last": [2]}


@functools.cache
def load(domain, task):
    return jaxrl.suite.load(domain, task, "native")


def numbered_state(env):
    """Every coordinate tells its own place: qpos counts from 100, qvel from 200, act from 300."""
    state = jax.eval_shape(env.reset, jax.random.key(0))[0]
    data = env.physics.data
    places = {x: 100 * (i + 1) + np.arange(getattr(data, x).size) for i, x in FIELDS}
    return state.replace(physics=env.physics.with_data(**places))


FIELDS = list(enumerate(["qpos", "qvel", "act"]))


def sensed(env, agents):
    views, _ = split(env, agents).agent_views(numbered_state(env), None)
    return jax.tree.map(lambda x: x.astype(int).tolist(), views)


@pytest.mark.parametrize("engine", ["native", pytest.param("fused", marks=pytest.mark.slow)])
def test_the_joint_action_reproduces_the_trajectory_exactly(engine):
    env = jaxrl.suite.load("cheetah", "run", engine, time_limit=0.2)
    team, key = split(env, SCATTERED, "full"), jax.random.key(0)
    actions = jax.random.uniform(key, (50, 6), minval=-1).at[30, 4].set(jnp.nan)
    state, expected = jax.lax.scan(env.step, env.reset(key)[0], actions)
    parts = {agent: actions[:, np.array(places)] for agent, places in PLACES.items()}
    team_state, actual = jax.lax.scan(team.step, team.reset(key)[0], parts)

    assert expected.first().sum() == 2  # after a time limit, and after a divergence
    assert_trees_equal(team_state, state)
    assert_trees_equal(
        team.global_state(state), jax.tree.map(lambda x: x[-1], expected.observation)
    )
    for agent in team.agents:
        own = actual._replace(observation=actual.observation[agent], reward=actual.reward[agent])
        assert_trees_equal(own, expected)


@pytest.mark.skipif(not FACTORISATIONS.is_file(), reason="needs JAXRL_TEST_DATA")
@pytest.mark.parametrize(
    ("name", "task", "preset", "root"),
    [
        ("HalfCheetah 2x3", ("cheetah", "run"), "2x3", [0, 1, 2]),
        ("HalfCheetah 6x1", ("cheetah", "run"), "6x1", [0, 1, 2]),
        ("Walker2d 2x3", ("walker", "walk"), "2x3", [1, 0, 2]),  # dm_control has z before x
    ],
)
def test_presets_act_and_observe_as_mamujocos(name, task, preset, root):
    env, theirs = load(*task), json.loads(FACTORISATIONS.read_bytes())[name]["agents"]
    joints = np.array([*root, *range(3, 9)])
    gymnasiums = np.concatenate([100 + joints[1:], 200 + joints])
    team, views = split(env, preset), sensed(env, preset)
    assert team.agents == tuple(theirs)
    actions = {agent: np.array(x["act"], float) for agent, x in theirs.items()}
    assert team.join_actions(actions).tolist() == list(range(6))
    for agent, x in theirs.items():
        assert sorted(filter(None, jax.tree.leaves(views[agent]))) == sorted(gymnasiums[x["obs"]])
    assert len({str(spec) for spec in team.observation_spec().values()}) == 1


def test_the_hopper_by_joint_and_the_quadruped_by_leg():
    hip = {"position": [104], "velocity": [204], "neighbors": [103, 105]}
    root = {"root_position": [101, 102], "root_velocity": [200, 201, 202]}
    hopper = sensed(load("hopper", "hop"), "4x1")
    assert (dict(hopper["agent_1"]), hopper["agent_3"]["neighbors"]) == (hip | root, [105, 0])

    assert dict(sensed(load("quadruped", "walk"), "4x3")["agent_1"]) == {
        "position": [111, 112, 114, 113],  # with the joints that its tendons move
        "velocity": [210, 211, 213, 212],
        "activation": [303, 304, 305],
        "neighbors": [107, 108, 115, 116, 119, 120],
        "root_position": [102, 103, 104, 105, 106],
        "root_velocity": [200, 201, 202, 203, 204, 205],
    }


class Still(SuiteTask):
    def initialize_episode(self, physics, key):
        return self, physics

    def get_observation(self, physics):
        return physics.data.qpos

    def get_reward(self, physics):
        return physics.data.ctrl @ jnp.array([1.0, 10.0, 100.0])


def own_model(transmission):
    xml = f"""<mujoco><worldbody><body><joint name="j"/><geom size="1"/><site name="s"/>
    <body><joint name="k" axis="1 0 0"/><geom size="1"/></body></body></worldbody><actuator>
    <motor joint="j" ctrlrange="0 2"/><motor {transmission} ctrlrange="-3 3"/><motor joint="j"/>
    </actuator></mujoco>"""
    return jaxrl.Environment(jaxrl.MujocoPhysics.from_xml_string(xml, "native"), Still())


def test_a_users_model_by_joint_and_wrapped():
    team = split(wrappers.repeat_action(own_model('joint="k"'), 2), {"k": ["k"], "j": ["j"]})
    spec = team.action_spec()
    assert (spec["k"].maximum.tolist(), spec["j"].minimum.tolist()) == ([3], [0, -1e10])
    states, first = jax.vmap(team.reset)(keys(2))
    actions = {"k": jnp.full((2, 1), 2.0), "j": jnp.array([[1.0, 3.0], [1.0, jnp.nan]])}
    states, timestep = jax.vmap(team.step)(states, actions)
    assert (timestep.reward["k"].tolist(), states.diverged.tolist()) == ([642, 0], [False, True])
    assert is_finite(timestep)
    assert list(first.observation["j"]) == ["position", "velocity", "neighbors"]

    with pytest.raises(ValueError, match='Pass observation="full"'):
        split(own_model('site="s"'), [[0, 2], [1]])
    assert split(own_model('site="s"'), [[0, 2], [1]], "full").observation_spec()["agent_1"].shape


@pytest.mark.slow
def test_a_rollout_can_be_replayed_in_the_unsplit_task():
    env = load("cheetah", "run").replace(time_limit=0.1)
    team, key = split(env, SCATTERED), jax.random.key(0)
    block = {"policies": list(PLACES), "policy_mapping_fn": lambda agent: agent}
    policy = multi_agent.JointPolicy.create(team, jaxrl.MultiAgentConfig.from_dict(block), key)
    batch = multi_agent.rollout(team, policy, key, 1, 12)
    actions = np.zeros((12, 6), np.float32)
    for agent, places in PLACES.items():
        actions[:, places] = batch[agent]["actions"][0]

    class Script(jaxrl.Policy):
        actions: jax.Array

        def distribution(self, observation):
            step = (observation["position"][None, 0] == heights).argmax()
            return jaxrl.distributions.Normal(self.actions[step], 1.0)

    heights = batch["odd"]["obs"]["root_position"][0, :, 0]
    alone = jaxrl.rollout(env, Script(actions), key, 1, 12, deterministic=True)
    assert alone["t"][0].tolist() == [*range(10), 0, 1]
    for name in ("rewards", "t", "truncateds", "discounts"):
        np.testing.assert_array_equal(batch["even"][name], alone[name])
    for name in ("obs", "new_obs"):
        own = alone[name]["velocity"][..., 3 + np.array(PLACES["even"])]
        np.testing.assert_array_equal(batch["even"][name]["velocity"], own)


@pytest.mark.parametrize(
    ("agents", "message"),
    [
        ([[0, 1, 2], [2, 3, 4, 5]], "overlaps: actuator 'bfoot' is given to 'agent_0', and again"),
        ([[0, "bthigh"], [1, 2, 3, 4, 5]], "overlaps"),
        ([[0, 1], [3, 4]], r"incomplete: .*\['bfoot', 'ffoot'\]"),
        ([range(6), []], "'agent_1' needs a list"),
        (["bthigh", "bshin"], "needs a list"),
        ([["bthig"]], "Did you mean 'bthigh'"),
        ([["rootx"]], "no actuator or actuated joint 'rootx'"),
        ([[-1]], "no actuator or actuated joint -1"),
        ("4x3", "Its presets are: 2x3, 6x1"),
        (2, "a preset's name, or each agent's"),
    ],
)
def test_a_bad_split_is_named(agents, message):
    with pytest.raises(ValueError, match=message):
        split(load("cheetah", "run"), agents)


def test_other_mistakes_are_named():
    team = split(load("cheetah", "run"), "2x3")
    state = jax.eval_shape(team.reset, jax.random.key(0))[0]
    with pytest.raises(ValueError, match=r"action\['agent_0'\] has shape \(2,\)"):
        jax.eval_shape(team.step, state, {"agent_0": np.zeros(2), "agent_1": np.zeros(4)})
    with pytest.raises(ValueError, match="a mapping with the keys"):
        jax.eval_shape(team.step, state, np.zeros(6))
    with pytest.raises(ValueError, match="Did you mean 'local'"):
        split(team.unsplit, "2x3", "locl")
    with pytest.raises(TypeError, match="on MujocoPhysics"):
        split(jaxrl.Environment(Point(), Reach()), [[0]])
    with pytest.raises(TypeError, match="IndependentPPO"):
        jaxrl.agents.PPO().init(team, jax.random.key(0))
