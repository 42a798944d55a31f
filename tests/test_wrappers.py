import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from dm_control.suite.wrappers import action_scale
from dm_env import StepType, TimeStep, specs

import jaxrl
from jaxrl.interop import to_dm_env
from jaxrl.wrappers import repeat_action, rescale_action, stack_observations
from tests.toys import Constant, Point, Reach, assert_trees_equal, is_finite, keys, run

ENV = jaxrl.Environment(Point(), Reach(spread=0.3, limit=3.0), time_limit=0.7)
KEY = jax.random.key(0)
WRAPPERS = {
    "repeat": lambda env: repeat_action(env, 3),
    "rescale": rescale_action,
    "stack": lambda env: stack_observations(env, 2),
}


def wrap(env, names=tuple(WRAPPERS)):
    for name in names:
        env = WRAPPERS[name](env)
    return env


def with_action_spec(spec):
    class Task(Reach):
        def action_spec(self, physics):
            return spec

    return ENV.replace(task=Task())


class Loop:
    """A wrapper as a stateful Python loop, with Acme's rule for rewards and discounts."""

    def __init__(self, inner, kind):
        self.inner, self.kind = inner, kind

    def reset(self):
        return self.observe(self.inner.reset())

    def step(self, action):
        reward, discount = 0.0, 1.0
        for _ in range(3 if self.kind == "repeat" else 1):
            timestep = self.inner.step(3 * action if self.kind == "rescale" else action)
            reward += discount * timestep.reward
            discount *= timestep.discount
            if not timestep.mid():
                break
        return self.observe(timestep._replace(reward=reward, discount=discount))

    def observe(self, timestep):
        if self.kind != "stack":
            return timestep
        older = timestep.observation if timestep.first() else self.newest
        self.newest = timestep.observation
        return timestep._replace(
            observation={k: np.stack([older[k], self.newest[k]]) for k in older}
        )


class Stateful:
    def __init__(self, env):
        self.env = env

    def reset(self):
        self.state, timestep = self.env.reset(KEY)
        return jax.device_get(timestep)

    def step(self, action):
        self.state, timestep = self.env.step(self.state, action)
        return jax.device_get(timestep)


def assert_trees_close(actual, expected):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), actual, expected)


@pytest.mark.parametrize(
    "names",
    [
        ("stack", "repeat", "rescale", "stack"),
        pytest.param(("repeat", "stack", "repeat"), marks=pytest.mark.exhaustive),
        *(
            pytest.param(names, marks=pytest.mark.exhaustive)
            for names in itertools.permutations(WRAPPERS)
        ),
    ],
    ids="-".join,
)
def test_any_order_matches_python_loops_across_terminations_and_time_limits(names):
    env = ENV.replace(task=ENV.task.replace(wall=0.6, final_discount=0.5))
    actions = np.concatenate([np.linspace(-0.5, 0.1, 6), np.linspace(0.4, 1, 12)])
    oracle = Stateful(env)
    for name in names:
        oracle = Loop(oracle, name)
    first = oracle.reset()
    expected = jax.tree.map(lambda *x: np.stack(x), *map(oracle.step, actions))
    assert set(expected.discount[expected.last()]) == {0.5, 1}

    env = wrap(env, names)
    assert_trees_close(run(env, actions)[1], expected)
    assert env.control_timestep() == pytest.approx(0.1 * 3 ** names.count("repeat"))
    jax.tree.map(specs.Array.validate, env.observation_spec(), first.observation)
    assert env.action_spec().maximum == (1 if "rescale" in names else 3)


@pytest.mark.parametrize(
    ("times", "length"),
    [(2, 500), *(pytest.param(*x, marks=pytest.mark.exhaustive) for x in [(1, 1000), (7, 143)])],
)
def test_an_episode_lasts_as_long_in_fewer_steps(times, length):
    env = repeat_action(ENV, times).replace(time_limit=100)
    state, timesteps = run(env, np.zeros(length))
    assert list(timesteps.step_type) == [StepType.MID] * (length - 1) + [StepType.LAST]
    assert state.step_count == length
    assert state.physics.time() == pytest.approx(100, abs=0.01)


def test_a_divergence_within_a_repeat_undoes_the_whole_step():
    env = wrap(ENV, ("stack", "repeat", "rescale"))
    state, before = env.step(env.reset(KEY)[0], 0.5)
    for action in (2e6, np.nan, np.inf):  # the first passes the limit in its second step of three
        after, timestep = env.step(state, action)
        assert after.diverged
        assert_trees_equal(timestep, TimeStep(StepType.LAST, 0, 0, before.observation))
        assert_trees_equal(after.physics, state.physics)
        assert env.step(after, 0.0)[1].first()


def test_gradients_are_exact_and_ignore_steps_that_are_not_taken():
    class Rooted(Reach):
        def get_reward(self, physics):  # not a number after the time limit
            return physics.x * jnp.sqrt(0.25 - physics.clock)

    env = wrap(jaxrl.Environment(Point(), Rooted(limit=3.0), time_limit=0.2))

    def total(env, action):
        return run(env, jnp.full(3, action))[1].reward.sum()

    # Two episodes of two steps, with a reset between them. One action is on the bound.
    slope = 2 * 3 * (0.1 * np.sqrt(0.15) + 0.2 * np.sqrt(0.05))
    actions = jnp.array([0.5, 1.0, np.nan])
    gradient = jax.grad(lambda *args: jax.vmap(total, (None, 0))(*args).sum(), (0, 1))
    of_env, of_actions = jax.jit(gradient)(env, actions)
    np.testing.assert_allclose(of_actions, [slope, slope, 0], rtol=1e-5)
    np.testing.assert_allclose(of_env.physics.gain, 1.5 * slope, rtol=1e-5)


def test_rescaling_matches_dm_controls():
    env = with_action_spec(specs.BoundedArray((1,), np.float32, 0.5, 4))
    oracle = action_scale.Wrapper(to_dm_env(env), np.float32([2]), np.float32(5))
    ours = to_dm_env(rescale_action(env, [2], 5))
    assert ours.action_spec() == oracle.action_spec()
    for action in np.float32([[0], [2], [2.7], [5], [9], [-1]]):
        assert_trees_close(ours.step(action), oracle.step(action))


def test_specs_keep_their_bounds_and_names():
    class Described(Reach):
        def observation_spec(self, physics):
            return {"x": specs.Array((), np.float32, "x"), "clock": specs.DiscreteArray(4)}

        def step_spec(self, physics):
            reward = specs.BoundedArray((), np.float32, -2, -1)
            return TimeStep(None, reward, None, self.observation_spec(physics))

    env = wrap(ENV.replace(task=Described()))
    assert env.observation_spec()["clock"] == specs.BoundedArray((2,), np.int32, 0, 3)
    assert env.observation_spec()["x"].name == "x"
    assert env.step_spec().observation == env.observation_spec()
    assert env.step_spec().reward == specs.BoundedArray((), np.float32, -6, -1)


def test_wrappers_have_the_inner_leaves_and_compare_by_value():
    env = wrap(ENV)
    assert jax.tree.leaves(env) == jax.tree.leaves(ENV)
    assert jax.tree.structure(env) == jax.tree.structure(wrap(ENV))
    others = repeat_action(ENV, 2), repeat_action(ENV, 3), stack_observations(ENV, 2)
    assert len(set(map(jax.tree.structure, others))) == 3
    assert env.replace(task=env.task.replace(goal=5.0)).reset(KEY)[0].task.goal == 5


@pytest.mark.parametrize("slow", [False, pytest.param(True, marks=pytest.mark.exhaustive)])
def test_collection_counts_wrapped_steps_and_refills_stacks(slow):
    class Task(Reach):
        slow_start = slow

    env = wrap(ENV.replace(task=Task(spread=0.3, limit=3.0)))
    start = jax.jit(jax.vmap(lambda key: env.step(env.reset(key)[0], 0.0)))(keys(2))
    _, batch = jaxrl.unroll(env, Constant(), start, KEY, num_steps=5)
    np.testing.assert_array_equal(batch["t"], [[1, 2, 0, 1, 2]] * 2)
    np.testing.assert_array_equal(batch["truncateds"], batch["t"] == 2)
    clocks = [[0, 0.3], [0.3, 0.6], [0, 0], [0, 0.3], [0.3, 0.6]]
    np.testing.assert_allclose(batch["obs"]["clock"][0], clocks, atol=1e-6)
    np.testing.assert_array_equal(*batch["obs"]["x"][:, 2].T)


@pytest.mark.slow
def test_ppo_learns_through_wrappers():
    env = wrap(ENV)
    ppo = jaxrl.agents.PPO(num_envs=16, num_steps=12, num_minibatches=4, hidden_sizes=(16,))
    state, metrics = ppo.train(env, ppo.init(env, KEY), 60)
    assert is_finite(metrics)
    assert metrics["episode_return"][-5:].mean() > metrics["episode_return"][:5].mean() / 2
    assert not jaxrl.rollout(env, state.policy, KEY, 2, 4)["diverged"].any()


@pytest.mark.slow
def test_a_wrapped_step_on_the_fused_engine_is_one_kernel():
    plain = jaxrl.suite.load("cartpole", "swingup", "fused", time_limit=0.04)
    env = wrap(plain)
    states, _ = jax.vmap(env.reset)(keys(4))
    step, actions = jax.jit(jax.vmap(env.step)), jnp.full((4, 1), 0.5)
    assert step.lower(states, actions).as_text().count("custom_call @jaxrl_fuse") == 1

    expected = run(plain, np.full(4, 0.5), keys(4)[0])[1]
    for rows in (slice(0, 3), slice(3, 4)):
        states, timestep = step(states, actions)
        assert_trees_close(timestep.reward[0], expected.reward[rows].sum())
    assert timestep.last().all()
    assert_trees_close(timestep.observation["position"][0], expected.observation["position"][2:])


class Stepping(jaxrl.Environment):
    def step(self, state, action):
        return super().step(state, -action)


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: repeat_action(ENV, 0), ValueError, "times must be at least 1"),
        (lambda: stack_observations(ENV, 1.5), TypeError, "depth must be a Python integer"),
        (lambda: repeat_action(Reach(), 2), TypeError, "takes an Environment, not Reach"),
        (lambda: repeat_action(Stepping(Point(), Reach()), 2), TypeError, "Stepping.step"),
        (lambda: rescale_action(ENV).replace(task=Reach(limit=1e10)), ValueError, "unbounded"),
        (lambda: rescale_action(ENV, 1, 1), ValueError, "increasing order"),
        (lambda: rescale_action(ENV, 0, np.inf), ValueError, "must be finite"),
        (lambda: rescale_action(ENV, [0, 0], 1), ValueError, "must broadcast"),
        (lambda: rescale_action(with_action_spec(specs.DiscreteArray(2))), ValueError, "int32"),
        (
            lambda: rescale_action(with_action_spec({"arm": specs.Array((), float)})),
            ValueError,
            r"action\['arm'\]: it is unbounded",
        ),
    ],
)
def test_bad_arguments_are_named(build, error, message):
    with pytest.raises(error, match=message):
        build()
