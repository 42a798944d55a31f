"""The control core against dm_control's, on the same toy problem."""

from collections import OrderedDict

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from dm_control.rl import control as reference
from dm_env import StepType, specs

import jaxrl
from tests.toys import Point, Reach, run

KEY = jax.random.key(0)


class ReferencePoint(reference.Physics):
    x = control = clock = 0.0

    def step(self, n_sub_steps=1):
        self.x += 0.1 * n_sub_steps * self.control
        self.clock += 0.1 * n_sub_steps

    def time(self):
        return self.clock

    def timestep(self):
        return 0.1

    def reset(self):
        self.x = self.control = self.clock = 0.0

    def after_reset(self):
        pass


class ReferenceReach(reference.Task):
    def __init__(self, wall):
        self.wall = wall

    def initialize_episode(self, physics):
        pass

    def before_step(self, action, physics):
        physics.control = action

    def action_spec(self, physics):
        pass

    def get_observation(self, physics):
        return {"x": np.array(physics.x), "clock": np.array(physics.clock)}

    def get_reward(self, physics):
        return -((physics.x - 1) ** 2)

    def get_termination(self, physics):
        return 0.25 if physics.x > self.wall else None


@pytest.mark.parametrize(
    ("wall", "options"),
    [
        (np.inf, {}),
        (np.inf, {"time_limit": 0.5}),
        (np.inf, {"time_limit": 0.55}),
        (np.inf, {"time_limit": 0}),
        (np.inf, {"time_limit": 2.1, "control_timestep": 0.3}),
        (np.inf, {"time_limit": 1, "n_sub_steps": 2, "flat_observation": True}),
        (0.35, {"time_limit": 1}),
        (0.35, {"time_limit": 0.4}),  # both end the episode on the same step
    ],
)
def test_time_steps_are_those_of_dm_control(wall, options):
    theirs = reference.Environment(ReferencePoint(), ReferenceReach(wall), **options)
    ours = jaxrl.Environment(Point(), Reach(wall=wall, final_discount=0.25), **options)
    theirs.reset()
    expected = [theirs.step(1.0) for _ in range(20)]
    _, actual = run(ours, np.ones(20))

    assert ours.control_timestep() == theirs.control_timestep()
    assert actual.step_type.tolist() == [step.step_type for step in expected]
    assert actual.discount.tolist() == [1 if s.first() else s.discount for s in expected]
    np.testing.assert_allclose(actual.reward, [s.reward or 0 for s in expected], atol=1e-5)
    assert ours.observation_spec().keys() == theirs.observation_spec().keys()
    for name, spec in theirs.observation_spec().items():
        assert ours.observation_spec()[name] == specs.Array(spec.shape, np.float32, name)
        wanted = [step.observation[name] for step in expected]
        np.testing.assert_allclose(actual.observation[name], wanted, atol=1e-5)


def test_the_step_limit_is_worked_out_in_float64():
    env = jaxrl.Environment(Point(dt=0.0025), Reach(), time_limit=25, control_timestep=0.025)
    assert np.flatnonzero(run(env, np.zeros(1002))[1].last()).tolist() == [999]


def test_reset_is_first_with_reward_0_and_discount_1():
    state, timestep = jaxrl.Environment(Point(), Reach()).reset(KEY)
    assert timestep[:3] == (StepType.FIRST, 0, 1)
    assert not state.diverged


@pytest.mark.parametrize("kind", [dict, OrderedDict])
def test_flatten_observation(kind):
    observation = kind(b=np.arange(4.0).reshape(2, 2), c=np.array(9.0), a=np.array([7.0]))
    actual = jaxrl.flatten_observation(observation, "all")
    assert type(actual) is kind
    np.testing.assert_array_equal(
        actual["all"], reference.flatten_observation(observation, "all")["all"]
    )


@pytest.mark.parametrize("times", [(0.2, 0.1), (0.3, 0.1), (0.025, 0.0025), (0.21, 0.1, 0.2)])
def test_compute_n_steps(times):
    assert jaxrl.compute_n_steps(*times) == reference.compute_n_steps(*times)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m, *_: m.compute_n_steps(0.05, 0.1), "cannot be smaller"),
        (lambda m, *_: m.compute_n_steps(0.25, 0.1), "integer multiple"),
        (lambda m, *_: m.flatten_observation(np.ones(2)), "dict-like"),
        (lambda m, *parts: m.Environment(*parts, control_timestep=0.25), "integer multiple"),
        (lambda m, *parts: m.Environment(*parts, control_timestep=0.1, n_sub_steps=1), "Both"),
    ],
)
def test_both_refuse(call, message):
    with pytest.raises(ValueError, match=message):
        call(reference, ReferencePoint(), ReferenceReach(1))
    with pytest.raises(ValueError, match=message):
        call(jaxrl, Point(), Reach())


def test_optional_and_abstract_methods():
    with pytest.raises(NotImplementedError, match="step_spec"):
        jaxrl.Environment(Point(), Reach()).step_spec()
    with pytest.raises(NotImplementedError, match="set_control"):
        jaxrl.Physics.set_control(Point(), 0)
    for abstract in (jaxrl.Physics, jaxrl.Task):
        with pytest.raises(TypeError, match="abstract"):
            abstract()
    assert issubclass(jaxrl.PhysicsError, RuntimeError)


def test_a_tasks_own_specs_win():
    class Described(Reach):
        def observation_spec(self, physics):
            return "observation"

        def step_spec(self, physics):
            return "step"

    env = jaxrl.Environment(Point(), Described())
    assert (env.observation_spec(), env.step_spec()) == ("observation", "step")


def test_hooks_run_in_order_and_a_physics_error_at_reset_is_ignored():
    def mark(physics, digit):
        return physics.replace(x=physics.x * 10 + digit)

    class Marked(Point):
        def reset(self):
            raise jaxrl.PhysicsError

        def after_reset(self):
            return mark(self, 2)

        def step(self, n_sub_steps=1):
            return mark(self, 4 if self.legacy_step else 9)

    class Marking(Reach):
        def initialize_episode(self, physics, key):
            return self, mark(physics, 1)

        def before_step(self, action, physics):
            return self, mark(physics, 3)

        def after_step(self, physics):
            return self, mark(physics, 5)

    env = jaxrl.Environment(Marked(), Marking())
    assert run(env, [0])[1].observation["x"] == 12345
    assert run(env.replace(legacy_step=False), jnp.zeros(1))[1].observation["x"] == 12395
