from collections import OrderedDict
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from jaxrl._core import devices
from tests.toys import Point, Reach, assert_trees_equal, is_finite, keys, run

KEY = jax.random.key(0)
ENV = jaxrl.Environment(Point(), Reach(spread=0.5), time_limit=0.3)
GROUP = 16 * devices.usable_cores()


class Slow(Reach):
    slow_start: ClassVar[bool] = True


def test_reset_and_step_compile_once_for_any_parameters():
    traces = []
    reset = jax.jit(lambda env, key: traces.append("reset") or env.reset(key))
    step = jax.jit(lambda env, *args: traces.append("step") or env.step(*args))
    for goal in (1.0, 2.0):
        env = jaxrl.Environment(Point(), Reach(goal=goal), time_limit=0.2)
        state, _ = reset(env, KEY)
        for _ in range(5):
            state, timestep = step(env, state, jnp.zeros(1))
        assert timestep.reward == -(goal**2)
    assert traces == ["reset", "step"]


def test_subclasses_with_the_same_fields_never_share_a_trace():
    def paying(amount):
        return type("Paid", (Reach,), {"get_reward": lambda self, physics: amount})()

    reward = jax.jit(lambda task: task.get_reward(None))
    assert [reward(paying(amount)) for amount in range(100)] == list(range(100))
    assert jax.tree.structure(paying(1)) != jax.tree.structure(paying(1))


def test_task_parameters_can_be_vmapped():
    goals = jnp.array([1.0, 2.0, 3.0])
    rewards = jax.vmap(lambda g: run(ENV.replace(task=Reach(goal=g)), np.zeros(5))[1].reward)(goals)
    np.testing.assert_allclose(rewards, -np.outer(goals**2, [1, 1, 1, 0, 1]))


def test_each_episode_starts_from_fresh_randomness_and_ignores_the_action():
    actions = np.tile([0, 0, 0, np.nan], 5)
    timesteps = jax.vmap(lambda key: run(ENV, actions, key)[1])(keys(8))
    assert timesteps.first()[:, 3::4].all()
    assert len(np.unique(timesteps.observation["x"][:, 3::4])) == 8 * 5


def test_a_change_to_the_state_lasts_one_episode():
    env = ENV.replace(task=Reach(goal=1.0))
    state, _ = env.reset(KEY)
    state = state.replace(task=state.task.replace(goal=3))
    rewards = []
    for _ in range(5):
        state, timestep = env.step(state, 0.0)
        rewards.append(timestep.reward)
    assert rewards == [-9, -9, -9, 0, -1]


@pytest.mark.parametrize("shape", [(100,), (3, 40)])
def test_vmap_equals_a_loop_when_episodes_end_at_different_steps(shape):
    env = ENV.replace(task=Reach(spread=0.5, wall=0.5), time_limit=1)
    batch_keys, actions = keys(np.prod(shape)), np.ones(25)
    step, reset = env.step, env.reset
    for _ in shape:
        step, reset = jax.vmap(step, (0, None)), jax.vmap(reset)
    _, batched = jax.lax.scan(step, reset(batch_keys.reshape(shape))[0], actions[:, None])
    looped = jax.lax.map(lambda key: run(env, actions, key)[1], batch_keys)
    for a, b in zip(jax.tree.leaves(batched), jax.tree.leaves(looped), strict=True):
        np.testing.assert_allclose(a.reshape(25, -1).T, b, atol=1e-6)


def test_only_a_few_lanes_pay_for_a_reset_and_only_when_one_ends():
    lanes = []

    def count(x):
        lanes.append(np.size(x))
        return x

    class Counted(Reach):
        def initialize_episode(self, physics, key):
            x = jax.random.uniform(key)
            return self, physics.replace(
                x=jax.pure_callback(count, x, x, vmap_method="expand_dims")
            )

    env = jaxrl.Environment(Point(), Counted(wall=5.0))
    state, _ = jax.block_until_ready(jax.vmap(env.reset)(keys(1000)))
    step, costs = jax.jit(jax.vmap(env.step)), []
    for push in (0, 100, 0, 0):
        lanes.clear()
        state, _ = jax.block_until_ready(step(state, jnp.zeros((1000, 1)).at[7].set(push)))
        costs.append(sum(lanes))
    assert costs == [0, 0, min(GROUP, 1000), 0]


def staggered(env, size, steps, change=lambda env, t: env):
    """Time steps [steps, size] from episodes that end a few at a time."""
    state, _ = jax.vmap(env.reset)(keys(size))
    state = state.replace(step_count=jnp.arange(size) % round(env._settings.time_limit / 0.1))

    def step(state, t):
        return jax.vmap(change(env, t).step, (0, None))(state, jnp.ones(1))

    return jax.lax.scan(step, state, jnp.arange(steps))[1]


def test_starts_prepared_ahead_are_the_same_even_if_the_environment_changes():
    def widen(env, t):
        return env.replace(task=env.task.replace(spread=jnp.where(t < 13, 0.5, -2.0)))

    plain, ahead = (
        staggered(ENV.replace(task=kind(spread=0.5), time_limit=2), 50, 50, widen)
        for kind in (Reach, Slow)
    )
    assert plain.first().sum() > 100
    assert_trees_equal(ahead, plain)


def test_a_slow_start_is_computed_in_full_groups():
    lanes = []

    class Counted(Slow):
        def initialize_episode(self, physics, key):
            x = jax.random.uniform(key)
            x = jax.pure_callback(
                lambda x: lanes.append(x.size) or x, x, x, vmap_method="expand_dims"
            )
            return self, physics.replace(x=x)

    size = 4 * GROUP
    env = jaxrl.Environment(Point(), Counted(), time_limit=size / 10)
    starts = int(staggered(env, size, size).first().sum())
    assert starts >= size - 1
    assert sum(lanes) <= size + starts + GROUP


def test_derivatives_of_a_slow_start():
    def total(kind, spread):
        return staggered(ENV.replace(task=kind(spread=spread)), 5, 9).reward.sum()

    expected = jax.grad(total, 1)(Reach, 0.5)
    assert expected != 0
    np.testing.assert_allclose(jax.grad(total, 1)(Slow, 0.5), expected, rtol=1e-6)


@pytest.mark.parametrize(("batched", "kind"), [(False, Reach), (True, Reach), (True, Slow)])
def test_gradients_are_exact_across_a_reset(batched, kind):
    def total(actions, goal, gain):
        env = jaxrl.Environment(Point(gain=gain), kind(goal=goal), time_limit=0.2)
        if batched:
            return jax.vmap(lambda key: run(env, actions, key)[1].reward.sum())(keys(3)).mean()
        return run(env, actions)[1].reward.sum()

    def closed_form(a, goal, gain):
        x = 0.1 * gain * jnp.array([a[0], a[0] + a[1], a[3], a[3] + a[4]])
        return -jnp.sum((x - goal) ** 2)

    args = jnp.arange(1.0, 6), 2.0, 1.5
    for argnum in range(3):
        expected = jax.grad(closed_form, argnum)(*args)
        np.testing.assert_allclose(jax.grad(total, argnum)(*args), expected, rtol=1e-5)


def test_gradients_pass_a_reset_that_has_no_reverse_mode():
    class Rejecting(Reach):
        def initialize_episode(self, physics, key):
            x = jax.lax.while_loop(lambda x: x < 0.5, lambda x: x + 0.25, physics.x)
            return self, physics.replace(x=x)

    env = ENV.replace(task=Rejecting(), time_limit=0.1)
    gradient = jax.grad(lambda actions: run(env, actions)[1].reward.sum())(jnp.zeros(3))
    np.testing.assert_allclose(gradient, [0.1, 0, 0.1], atol=1e-6)


@pytest.mark.parametrize("bad", [np.nan, np.inf, 1e8, 1e30])
def test_divergence_ends_only_its_own_episode(bad):
    start, first = jax.vmap(ENV.reset)(keys(4))
    step, actions = jax.vmap(ENV.step), jnp.ones((4, 1))
    state, timestep = outputs = step(start, actions.at[2].set(bad))

    assert state.diverged.tolist() == [False, False, True, False]
    assert is_finite((state.physics, timestep))
    assert (timestep.last()[2], timestep.reward[2], timestep.discount[2]) == (True, 0, 0)
    assert timestep.observation["x"][2] == first.observation["x"][2]
    others = np.array([0, 1, 3])
    assert_trees_equal(*jax.tree.map(lambda x: x[others], (outputs, step(start, actions))))

    state, timestep = step(state, actions)
    assert timestep.first()[2]
    assert not state.diverged.any()


@pytest.mark.parametrize("bad", [np.nan, 3e38])
def test_divergence_does_not_reach_a_gradient(bad):
    def total(gain, actions):
        env = jaxrl.Environment(Point(gain=gain), Reach())
        return jax.vmap(lambda a: run(env, a)[1].reward.sum())(actions).sum()

    gradient = jax.grad(total)(20.0, jnp.array([[1.0], [bad]]))
    assert gradient == pytest.approx(-0.2)


def test_grad_of_a_batch_whose_task_uses_cond():
    class Lopsided(Reach):
        def get_reward(self, physics):
            return jax.lax.cond(physics.x > 0, jnp.sqrt, jnp.square, physics.x)

    env = jaxrl.Environment(Point(), Lopsided())
    state, _ = jax.vmap(env.reset)(keys(2))

    def total(actions):
        return jax.vmap(env.step)(state, actions)[1].reward.sum()

    gradient = jax.grad(total)(jnp.array([[2.5], [-3.0]]))  # x is a tenth of the action
    np.testing.assert_allclose(gradient[:, 0], [0.1 / (2 * 0.25**0.5), 0.1 * 2 * -0.3], rtol=1e-5)


def test_a_start_that_is_not_finite_diverges_at_once():
    env = ENV.replace(task=Reach(spread=np.nan))
    state, first = env.reset(KEY)
    state, second = env.step(state, 0.0)
    assert is_finite((first, second))
    assert state.diverged
    assert second.last()


def test_mistakes_are_named():
    class Counting(Reach):
        steps: int = 0

        def after_step(self, physics):
            return self.replace(steps=self.steps + 0.5), physics

    class Growing(Reach):
        memory: None = None

        def after_step(self, physics):
            return self.replace(memory=physics.x), physics

    state, _ = ENV.reset(KEY)
    with pytest.raises(ValueError, match=r"action has shape \(2,\), but its spec has \(1,\)"):
        ENV.step(state, jnp.zeros(2))
    with pytest.raises(ValueError, match="vmap"):
        ENV.step(jax.vmap(ENV.reset)(keys(2))[0], jnp.zeros(1))
    with pytest.raises(ValueError, match=r"task.steps is int32\[\] after `reset`"):
        run(ENV.replace(task=Counting()), [0])
    with pytest.raises(ValueError, match=r"task.memory. Set it at reset"):
        run(ENV.replace(task=Growing()), [0])
    with pytest.raises(ValueError, match="n_sub_steps must be at least 1"):
        ENV.replace(n_sub_steps=0)
    with pytest.raises(ValueError, match="time_limit"):
        ENV.replace(time_limit=np.nan)


def test_a_task_can_keep_a_key_of_either_kind():
    class Noisy(Reach):
        key: None = None

        def initialize_episode(self, physics, key):
            return self.replace(key=key), physics

        def after_step(self, physics):
            key, now = jax.random.split(self.key)
            return self.replace(key=key), physics.replace(x=jax.random.uniform(now))

    env = ENV.replace(task=Noisy())
    old, new = (run(env, np.zeros(7), key)[1] for key in (jax.random.PRNGKey(0), KEY))
    assert_trees_equal(old, new)
    assert len(np.unique(new.observation["x"])) == 7


def test_a_subclass_with_actions_in_a_mapping():
    class Custom(jaxrl.Environment):
        pass

    class TwoHanded(Reach):
        def action_spec(self, physics):
            return OrderedDict.fromkeys(("push", "pull"), super().action_spec(physics))

        def before_step(self, action, physics):
            return self, physics.set_control(action["push"] - action["pull"])

    env = Custom(Point(), TwoHanded())
    state, _ = env.reset(KEY)
    assert env.step(state, {"pull": 1, "push": 6})[1].observation["x"] == 0.5
    with pytest.raises(ValueError, match="push"):
        env.step(state, {"pull": 1})


def test_a_hook_written_for_dm_control_is_named():
    class Ported(Reach):
        def get_termination(self, physics):
            return None

    with pytest.raises(TypeError, match=r"`get_termination` must return \(done, discount\)"):
        run(ENV.replace(task=Ported()), [0])
