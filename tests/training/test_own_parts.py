"""What `jaxrl.train` makes of agents and models that are not quite like its own."""

import dataclasses
from typing import ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct

import jaxrl
from jaxrl.agents import PPO, SAC, Agent
from jaxrl.multi_agent import MAPPO, IndependentSAC
from jaxrl.multi_agent.config import MultiAgentConfig
from jaxrl.physics import MujocoPhysics
from jaxrl.training import assembly, settings
from tests.multi_agent.games import Signs
from tests.toys import Constant, Point, Reach

ENV = jaxrl.Environment(Point(), Reach(), time_limit=1.0)


class Resting(NamedTuple):
    policy: Constant
    memory: object = 0


class Idle(Agent):
    cap: float | None = None
    tag: str = struct.field(pytree_node=False, default="")

    presets: ClassVar = {"*": {"steps": 20, "eval_episodes": 2}}

    def steps_per_iteration(self, env):
        return 10

    def init(self, env, key):
        return Resting(Constant())

    def step(self, env, state):
        return state, {}


def test_hyperparameters_may_come_from_numpy_or_jax():
    agent = PPO(gamma=np.linspace(0.5, 1, 2)[0], gae_lambda=jnp.array(0.25), num_envs=np.int64(4))
    chosen = settings.resolve({}, ENV, agent)
    assert (chosen["gamma"], type(chosen["num_envs"])) == (0.5, int)
    assert settings.configure(agent, chosen).gae_lambda == 0.25


def test_fields_that_are_none_or_empty_do_not_spoil_the_config(tmp_path):
    with pytest.raises(ValueError, match="Give it to the agent"):
        jaxrl.train(ENV, agent=Idle, cap=1.0)
    jaxrl.train(ENV, tmp_path, Idle)
    assert jaxrl.train(ENV, agent=Idle, config=tmp_path / "config.yaml").steps == 20


def test_a_config_without_lists_has_a_line_for_each_setting_and_keeps_comments(tmp_path):
    jaxrl.train(ENV, tmp_path, Idle)
    config = tmp_path / "config.yaml"
    config.write_text(text := config.read_text() + "# mine\n")
    jaxrl.train(ENV, tmp_path, Idle, resume=True)
    assert "\nsteps: 20\n" in config.read_text() == text


def test_a_subclass_keeps_its_own_defaults_over_the_presets_that_it_inherits():
    class Myopic(PPO):
        gamma = 0.5

    chosen = settings.resolve({}, ENV, Myopic)
    assert (chosen["gamma"], chosen["gae_lambda"]) == (0.5, PPO.presets["*"]["gae_lambda"])


def test_a_team_takes_the_run_settings_of_its_learner():
    config = MultiAgentConfig.from_dict({"multiagent": {}})
    assert settings.resolve({}, Signs(), IndependentSAC(config, SAC()))["steps"] == 500_000
    assert settings.resolve({}, Signs(), MAPPO(config))["anneal"]


@pytest.mark.parametrize("memory", [np.zeros(3), None])
def test_a_step_whose_state_could_not_be_resumed_leaves_the_earlier_run(tmp_path, memory):
    class Growing(Idle):
        def step(self, env, state):
            return state._replace(memory=memory), {}

    jaxrl.train(ENV, tmp_path, Idle)
    with pytest.raises(ValueError, match=r"changed that of state\.memory from \(\)"):
        jaxrl.train(ENV, tmp_path, Growing, overwrite=True)
    assert (tmp_path / "policy").exists()
    assert jaxrl.train(ENV, tmp_path, Idle, 30, resume=True).steps == 30


def test_a_new_run_traces_its_step_once():
    traces = []

    class Counted(Idle):
        def step(self, env, state):
            traces.append(state)
            return state, {}

    jaxrl.train(ENV, agent=Counted)
    assert len(traces) == 1


def test_a_state_must_be_a_pytree():
    class Plain(Idle):
        def init(self, env, key):
            return dataclasses.make_dataclass("State", ["policy"])(Constant())

    with pytest.raises(TypeError, match="be a pytree such as"):
        jaxrl.train(ENV, agent=Plain)


def test_a_checkpoint_tells_one_mujoco_model_from_another():
    def describe(mass):
        body = f"<body><joint/><geom size='1' mass='{mass}'/></body>"
        xml = f"<mujoco><worldbody>{body}</worldbody></mujoco>"
        physics = MujocoPhysics.from_xml_string(xml, engine="native")
        return assembly.describe("env", jaxrl.Environment(physics, Reach()))

    assert describe(1) == describe(1) != describe(2)
