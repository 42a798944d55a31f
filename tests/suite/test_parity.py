"""The suite's tasks against the installed dm_control's."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from dm_control import suite as reference
from scipy import stats

import jaxrl
from benchmarks import parity
from jaxrl import suite
from tests.toys import keys

ONE_PER_DOMAIN = [
    ("pendulum", "swingup"),
    ("cartpole", "swingup"),
    ("cheetah", "run"),
    ("walker", "walk"),
    ("humanoid", "walk"),
]
QUICK = {"native": ONE_PER_DOMAIN, "fused": ONE_PER_DOMAIN[:4], "mjx": ONE_PER_DOMAIN[1:4:2]}
record = functools.cache(parity.record)
load = functools.cache(suite.load)


def case(*values, quick):
    return pytest.param(*values, marks=() if quick else pytest.mark.slow)


TASKS = [case(*task, quick=task in ONE_PER_DOMAIN) for task in suite.ALL_TASKS]
STEPS = [
    case(*task, engine, quick=task in quick)
    for engine, quick in QUICK.items()
    for task in suite.ALL_TASKS
    # The humanoid's tasks share one model, which is slow to compile.
    if engine == "native" or task[0] != "humanoid" or task[1] == "walk"
]


def test_each_domain_has_all_its_tasks():
    domains = {domain for domain, _ in ONE_PER_DOMAIN}
    assert set(suite.ALL_TASKS) == {task for task in reference.ALL_TASKS if task[0] in domains}


@pytest.mark.parametrize(("domain", "task"), ONE_PER_DOMAIN)
def test_the_engine_that_auto_chooses(domain, task):
    assert load(domain, task).physics.engine == ("native" if domain == "humanoid" else "fused")


@pytest.mark.parametrize(("domain", "task", "engine"), STEPS)
def test_one_control_step(domain, task, engine):
    errors = parity.errors(load(domain, task, engine), record(domain, task))
    assert parity.passes(engine, errors), np.percentile(errors, [50, 99, 100])


@pytest.mark.parametrize(("domain", "engine"), [("cartpole", "fused"), ("walker", "native")])
def test_without_legacy_step_and_flat(domain, engine):
    task, options = dict(ONE_PER_DOMAIN)[domain], {"legacy_step": False, "flat_observation": True}
    expected = parity.record(domain, task, episodes=1, **options)
    assert parity.passes(
        engine, parity.errors(suite.load(domain, task, engine, **options), expected)
    )
    legacy = suite.load(domain, task, engine, flat_observation=True)
    assert domain == "cartpole" or not parity.passes(engine, parity.errors(legacy, expected))


@pytest.mark.parametrize(("domain", "task"), suite.ALL_TASKS)
def test_specs_and_rewards_from_poor_to_excellent(domain, task):
    """Random episodes seldom earn much, so these states are scattered around the goal."""
    env, theirs = load(domain, task, "native"), parity.load_reference(domain, task)
    assert env.control_timestep() == theirs.control_timestep()
    shapes = [[(k, v.shape) for k, v in e.observation_spec().items()] for e in (env, theirs)]
    assert shapes[0] == shapes[1]
    for name in ("shape", "minimum", "maximum"):
        np.testing.assert_array_equal(*(getattr(e.action_spec(), name) for e in (env, theirs)))

    rng, model = np.random.default_rng(0), theirs.physics.model
    sizes = np.geomspace(1e-4, 5, 300)[:, None]
    qpos, qvel, ctrl = (sizes * rng.normal(size=(300, n)) for n in (model.nq, model.nv, model.nu))
    if domain in ("cheetah", "walker", "humanoid"):
        qvel[:, int(domain == "walker")] += rng.uniform(-1, 1.5, 300) ** 3 * 4
    fields = {"qpos": qpos + model.qpos0, "qvel": qvel, "ctrl": ctrl}
    expected = []
    for i in range(300):
        for name, values in fields.items():
            getattr(theirs.physics.data, name)[:] = values[i]
        theirs.physics.forward()
        expected.append(theirs.task.get_reward(theirs.physics))

    reward = jax.vmap(lambda f: env.task.get_reward(env.physics.with_data(**f).forward()))
    assert min(expected) < 0.1 < 0.95 < max(expected)
    np.testing.assert_allclose(jax.jit(reward)(fields), expected, atol=1e-4)


@pytest.mark.parametrize("task", [("pendulum", "swingup"), ("cartpole", "balance_sparse")])
def test_rounding_does_not_cost_an_upright_pole_its_reward(task):
    env = load(*task)
    poses = np.outer(np.linspace(-1e-3, 1e-3, 5000), np.ones(env.physics.model.nq))
    reward = jax.vmap(lambda q: env.task.get_reward(env.physics.with_data(qpos=q).after_reset()))
    assert (reward(poses) == 1).all()


@pytest.mark.parametrize(("domain", "task"), [*TASKS, ("cartpole", "balance")])
def test_starts(domain, task):
    env, theirs = load(domain, task), parity.load_reference(domain, task)
    state, first = jax.vmap(env.reset)(keys(1000))
    ours = np.hstack([state.physics.data.qpos, state.physics.data.qvel])
    assert not state.physics.data.time.any()
    assert domain != "humanoid" or not state.physics.data.ncon.any()

    expected = []
    for _ in range(1000):
        theirs.reset()
        expected.append(theirs.physics.get_state())
    # Rounded, because a cheetah at rest differs from another only in noise.
    same = stats.ks_2samp(np.round(ours.astype(float), 4), np.round(expected, 4))
    assert same.pvalue.min() > 1e-3 / ours.shape[1]

    for i in range(20):
        with theirs.physics.reset_context():
            theirs.physics.set_state(ours[i].astype(float))
        for name, value in theirs.task.get_observation(theirs.physics).items():
            np.testing.assert_allclose(first.observation[name][i], value, rtol=1e-4, atol=1e-5)


class Aimless(jaxrl.Policy):
    loc: jax.Array

    def distribution(self, observation):
        return jaxrl.distributions.SquashedNormal(self.loc, 1.0, -1.0, 1.0)


@pytest.mark.parametrize(("domain", "task"), TASKS)
def test_episode_length_and_mean_return(domain, task):
    env, theirs = load(domain, task), parity.load_reference(domain, task)
    shape, rng, expected = env.action_spec().shape, np.random.default_rng(0), []
    episodes = {"pendulum": 100, "humanoid": 16}.get(domain, 32)
    for _ in range(episodes):
        theirs.reset()
        timesteps = [theirs.step(action) for action in np.tanh(rng.normal(size=(1000, *shape)))]
        assert timesteps[-1].last()
        expected.append(sum(timestep.reward for timestep in timesteps))

    batch = jaxrl.rollout(env, Aimless(jnp.zeros(shape)), jax.random.key(0), 2 * episodes, 1000)
    assert (batch["truncateds"] == (np.arange(1000) == 999)).all()
    assert not batch["diverged"].any()
    ours = np.asarray(batch["rewards"].sum(axis=1))
    error = np.hypot(stats.sem(ours), stats.sem(expected))
    assert abs(ours.mean() - np.mean(expected)) <= 3.5 * error
