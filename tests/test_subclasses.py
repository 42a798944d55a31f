"""A subclass means what it would in plain Python, or is refused."""

from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from jaxrl.agents import PPO
from jaxrl.distributions import Normal
from jaxrl.multi_agent import MultiAgentEnvironment
from tests.toys import Constant, Point, Reach, run


def test_an_attribute_without_an_annotation_reaches_the_reward():
    class Far(Reach):
        goal = 3.0

    _, timesteps = run(jaxrl.Environment(Point(), Far()), [0.0])
    assert timesteps.reward.tolist() == [-9]
    assert (Far(2.0).goal, jax.tree.leaves(Far())[0], Reach().goal) == (2, 3, 1)


@pytest.mark.parametrize(
    ("parent", "name", "value", "arguments"),
    [
        (Point, "gain", 2.0, ()),
        (Point, "dt", 0.5, ()),
        (Point, "legacy_step", False, ()),
        (Constant, "loc", np.ones(1), ()),
        (Constant, "loc", jnp.ones(1), ()),
        (Normal, "loc", 2.0, (1.0,)),
        (PPO, "gamma", 0.5, ()),
        (PPO, "hidden_sizes", (8,), ()),
        (jaxrl.ope.ImportanceSampling, "gamma", 0.5, (Constant(),)),
        (jaxrl.ope.FittedQ, "num_updates", 7, ()),
    ],
)
def test_every_kind_of_field_keeps_its_kind(parent, name, value, arguments):
    mixin = type("Mixin", (), {name: value})
    direct, sibling = type("Direct", (parent,), {name: value}), type("Sibling", (parent,), {})
    others = [(mixin, parent), (direct,), (sibling, direct)]
    is_leaf = parent.__dataclass_fields__[name].metadata.get("pytree_node", True)
    for kind in (direct, *(type("Child", bases, {}) for bases in others)):
        made = kind(*arguments)
        assert getattr(made, name) is value
        paths = [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(made)]
        assert (f".{name}" in paths) == is_leaf


@pytest.mark.parametrize(
    ("parent", "written", "meant"),
    [
        (jaxrl.Task, "get_terminaton", "get_termination"),
        (Reach, "get_terminated", "get_termination"),
        (Reach, "getTermination", "get_termination"),
        (Reach, "termination", "get_termination"),
        (Reach, "get_rewards", "get_reward"),
        (Reach, "afterstep", "after_step"),
        (Point, "check_divergance", "check_divergence"),
        (Constant, "distributon", "distribution"),
        (MultiAgentEnvironment, "global_sate", "global_state"),
        (jaxrl.Environment, "observation_specs", "observation_spec"),
        (jaxrl.ope.ImportanceSampling, "trian", "train"),
        (Reach, "get_termnaton", "get_termination"),
        (Point, "check_diverged", "check_divergence"),
        *((Point, x, None) for x in ("control", "get_control", "steps", "timer", "stop")),
        *((Reach, x, None) for x in ("action_size", "observation_space", "state_spec")),
        (Reach, "get_truncation", None),
        (jaxrl.Task, "reward", None),
        (Constant, "action_distribution", None),
        (Normal, "model", None),
        (Reach, "get_orientation", None),
        (Reach, "get_reward_terms", None),
    ],
)
def test_a_misspelt_hook_is_refused(parent, written, meant):
    members = {written: lambda self, physics: None}
    for bases, own in ((parent,), members), ((type("Mixin", (), members), parent), {}):
        if meant is None:
            type("Mine", bases, own)
            continue
        with pytest.raises(TypeError, match=f"Mine.{written} is never used. Did you mean {meant}"):
            type("Mine", bases, own)


def test_a_misspelt_attribute_is_refused():
    with pytest.raises(TypeError, match="Did you mean final_discount"):
        type("Mine", (Reach,), {"final_discont": 1.0})
    with pytest.raises(TypeError, match="Did you mean slow_start"):

        class Slow(Reach):
            slow_strat: ClassVar[bool] = True


def test_a_class_from_a_module_that_was_loaded_by_its_path():
    assert type("Mine", (Reach,), {"__module__": "not_in_sys_modules", "goal": 2.0})().goal == 2


def test_a_helper_may_have_any_name_if_it_is_used():
    class Mine(Reach):
        goals = (1.0, 2.0)
        walls: float = 0.0

        def get_rewards(self, physics):
            return [physics.x - goal for goal in self.goals]

        @jax.jit
        def after_step(self, physics):
            return self.replace(walls=sum(self.get_rewards(physics))), physics

    assert Mine().after_step(Point())[0].walls == -3
