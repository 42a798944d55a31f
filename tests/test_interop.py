import subprocess
import sys
import unittest
import warnings
from collections import OrderedDict

import gymnasium
import jax
import numpy as np
import pytest
from dm_env import specs, test_utils
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec
from gymnasium.error import ResetNeeded
from gymnasium.utils.env_checker import check_env, data_equivalence
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers.vector import RecordEpisodeStatistics

import jaxrl
from jaxrl.interop import to_dm_env, to_gymnasium, to_gymnasium_vector
from jaxrl.wrappers import repeat_action, stack_observations
from tests.toys import Point, Reach

ENV = jaxrl.Environment(Point(), Reach(spread=0.2, wall=0.3, limit=1.0), time_limit=0.5)
WRAPPED = stack_observations(repeat_action(ENV, 2), 3)


class Nested(Reach):
    """Has discrete and nested specs, all bounded."""

    def action_spec(self, physics):
        return {"gear": specs.DiscreteArray(3), "pedals": [super().action_spec(physics)]}

    def before_step(self, action, physics):
        return self, physics.set_control(action["gear"] * action["pedals"][0])

    def observation_spec(self, physics):
        flags = specs.Array((), bool), specs.DiscreteArray(2)
        return OrderedDict(x=specs.BoundedArray((1,), np.float64, -9, 9), flags=flags)

    def get_observation(self, physics):
        return OrderedDict(x=physics.x[None], flags=(physics.x > 0, (physics.x > 0).astype(int)))


NESTED = ENV.replace(task=Nested(spread=0.2, wall=0.3, limit=1.0))


class TestDmEnvsContract(test_utils.EnvironmentTestMixin, unittest.TestCase):
    def make_object_under_test(self):
        return to_dm_env(WRAPPED)


class TestDmEnvsContractWithNestedSpecs(test_utils.EnvironmentTestMixin, unittest.TestCase):
    def make_object_under_test(self):
        return to_dm_env(NESTED)


def test_dm_env_reports_the_dynamics_in_numpy_and_follows_its_seed():
    env = to_dm_env(ENV, seed=1)
    start, timestep = env.reset().observation["x"], env.step([-1.0])
    assert isinstance(start, np.ndarray)
    assert timestep.observation["x"] == pytest.approx(start - 0.1) == env.state.physics.x
    assert timestep.reward == pytest.approx(-((start - 1.1) ** 2))
    assert to_dm_env(ENV, seed=1).reset().observation["x"] == start
    assert start not in [x.reset().observation["x"] for x in (env, to_dm_env(ENV, seed=2))]


def test_dm_env_raises_on_divergence_and_then_starts_again():
    env = to_dm_env(ENV)
    env.reset()
    for restart in (env.reset, lambda: env.step([0.0])):
        with pytest.raises(jaxrl.PhysicsError, match="step 1"):
            env.step([np.nan])
        assert restart().first()
    with pytest.raises(jaxrl.PhysicsError, match="step 0"):
        to_dm_env(ENV.replace(task=ENV.task.replace(spread=np.inf))).reset()


@pytest.mark.parametrize(("env", "is_bounded"), [(NESTED, True), (WRAPPED, False)])
def test_gymnasiums_checker_objects_only_to_unbounded_observations(env, is_bounded):
    made = gymnasium.make(EnvSpec("Toy-v0", lambda: to_gymnasium(env)))
    with warnings.catch_warnings(action="error"):
        if not is_bounded:
            warnings.filterwarnings("ignore", ".*Box observation space m.* is -?infinity")
        check_env(made.unwrapped)
    assert made.reset(seed=0)[0] in made.observation_space


def test_spaces_keep_their_order_and_1e10_is_infinite():
    env = to_gymnasium(NESTED.replace(task=Nested(limit=1e10)))
    assert list(env.observation_space) == ["x", "flags"]
    assert env.action_space["gear"] == spaces.Discrete(3)
    assert env.action_space["pedals"][0] == spaces.Box(-np.inf, np.inf, (1,))


def test_terminations_truncations_and_divergences_are_told_apart():
    env = to_gymnasium(ENV)

    def ending(action):
        env.reset(seed=0)
        for _ in range(5):
            *_, terminated, truncated, info = env.step([action])
            if terminated or truncated:
                return terminated, truncated, info
        return None

    assert ending(9.0) == (True, False, {"discount": 0, "diverged": False})
    assert ending(0.0) == (False, True, {"discount": 1, "diverged": False})
    with pytest.warns(RuntimeWarning, match="diverged"):
        assert ending(np.nan) == (True, False, {"discount": 0, "diverged": True})
    with pytest.raises(ResetNeeded):
        env.step([0.0])


@pytest.mark.parametrize("env", [WRAPPED, pytest.param(NESTED, marks=pytest.mark.exhaustive)])
def test_the_vector_env_acts_as_a_sync_vector_env(env):
    ours = RecordEpisodeStatistics(to_gymnasium_vector(env, 3))
    oracle = RecordEpisodeStatistics(SyncVectorEnv([lambda: to_gymnasium(env)] * 3))
    assert ours.metadata == oracle.metadata
    assert ours.metadata["autoreset_mode"] is AutoresetMode.NEXT_STEP
    assert (ours.action_space, ours.observation_space) == (
        oracle.action_space,
        oracle.observation_space,
    )
    ours.action_space.seed(0)
    endings = np.zeros(2)
    for seed, mask in [(7, None), (None, None), ([1, None, 2], None), (3, [True, False, True])]:
        starts = [
            x.reset(seed=seed, options=mask and {"reset_mask": np.array(mask)})[0]
            for x in (ours, oracle)
        ]
        assert data_equivalence(*starts)
        for _ in range(11):
            actions = ours.action_space.sample()
            results = ours.step(actions), oracle.step(actions)
            for *_, info in results:
                info.get("episode", {}).pop("t", None)  # the wall time
                if mask:  # `SyncVectorEnv` hides the mask from its wrappers, which then miscount
                    info.pop("episode", None)
            assert data_equivalence(*results)
            endings += np.sum(results[0][2:4], axis=1)
    assert endings.all()


def test_a_divergence_ends_only_its_own_episode():
    env = to_gymnasium_vector(WRAPPED, 3)
    env.reset(seed=0)
    with pytest.warns(RuntimeWarning, match="diverged"):
        *_, terminated, _, info = env.step(np.float32([[0], [np.nan], [0]]))
    assert list(terminated) == list(info["diverged"]) == [False, True, False]
    env.step(np.zeros((3, 1), np.float32))
    assert list(env.state.step_count) == [2, 0, 2]


@pytest.mark.slow
@pytest.mark.parametrize("flat", [False, True])
def test_a_tasks_own_spec_with_another_kind_of_mapping_or_flattened(flat):
    class Described(Reach):
        def observation_spec(self, physics):
            return OrderedDict(x=specs.Array((), float), clock=specs.Array((), float))

    env = jaxrl.Environment(Point(), Described(spread=1.0), flat_observation=flat)
    observation, _ = to_gymnasium(env).reset(seed=0)
    assert list(observation) == (["observations"] if flat else ["x", "clock"])
    assert data_equivalence(dict(to_dm_env(env, 0).reset().observation), observation)


def test_frames_come_from_the_renderer(monkeypatch):
    class Drawn(Point):
        model = None

    def render(state, *, width):
        return np.multiply.outer(100 + 400 * state.physics.x, np.ones((1, width, 3))).astype("u1")

    monkeypatch.setattr("jaxrl.physics.rendering.render", render)
    env = ENV.replace(physics=Drawn())
    one, many = (
        to_gymnasium(env, "rgb_array", width=2),
        to_gymnasium_vector(env, 2, "rgb_array", width=2),
    )
    with pytest.raises(TypeError, match=r"no render option 'widht'\. Did you mean 'width'"):
        to_gymnasium(env, "rgb_array", widht=2)
    with pytest.raises(ResetNeeded):
        many.render()
    one.reset(seed=1)
    many.reset(seed=0)
    np.testing.assert_array_equal(one.render(), render(one.state, width=2))
    assert [np.array_equal(frame, one.render()) for frame in many.render()] == [False, True]


def started():
    env = to_gymnasium_vector(WRAPPED, 3)
    env.reset()
    return env


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: to_dm_env(Reach()), TypeError, "not Reach"),
        (lambda: to_gymnasium(ENV, "rgb_array"), ValueError, "no Point render mode"),
        (lambda: to_gymnasium(ENV, width=3), TypeError, "need render_mode"),
        (lambda: to_gymnasium(ENV).reset(options={"x": 0}), ValueError, "no reset option 'x'"),
        (lambda: to_gymnasium_vector(ENV, 0), ValueError, "num_envs"),
        (lambda: to_gymnasium_vector(ENV, 1).step([[0]]), ResetNeeded, "reset"),
        (lambda: started().reset(seed=[1]), ValueError, "1 seeds for 3"),
        (lambda: started().reset(options={"reset_mask": [1]}), ValueError, r"bool\[3\]"),
        (lambda: started().step(np.zeros((2, 1))), ValueError, "leading axis of 3"),
    ],
)
def test_bad_arguments_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_without_gymnasium_the_message_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "gymnasium", None)
    with pytest.raises(ImportError, match="pip install gymnasium"):
        to_gymnasium(ENV)


def test_importing_needs_no_extra_and_no_test_runner():
    code = "import sys, jaxrl.interop, jaxrl.testing, jaxrl.wrappers; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True, timeout=600)
    assert not {"gymnasium", "mujoco", "pytest"} & set(modules.split())


@pytest.mark.slow
def test_a_suite_task_passes_gymnasiums_checker():
    env = to_gymnasium(jaxrl.suite.load("pendulum", "swingup"))
    with warnings.catch_warnings(action="error"):
        warnings.filterwarnings("ignore", ".*Box observation space m.* is -?infinity")
        check_env(env, skip_render_check=True)
    assert env.metadata == {"render_modes": ["rgb_array"], "render_fps": 50}
    assert all(isinstance(x, np.ndarray) for x in jax.tree.leaves(env.reset()[0]))
