"""Other libraries' environments, against those libraries' own stepping."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from jaxrl import interop
from jaxrl.agents import PPO
from jaxrl.networks import MLP
from jaxrl.training import assembly
from tests.networks.parts import untrained

KEY = jax.random.key(0)
pytestmark = pytest.mark.slow


def first_episode(env, steps):
    """Of a random policy, with the guest's own state at its start."""
    carry = jaxrl.Carry.start(env, KEY, 2)
    _, batch = jaxrl.unroll(env, untrained(MLP(()), env, gain=0.01), carry, KEY, steps + 1)
    length = 1 + int(np.argmax(batch["terminateds"][0] | batch["truncateds"][0]))
    assert batch["t"][0, length] == 0
    rows = jax.device_get(batch.flatten()[:length])
    return jax.tree.map(lambda x: x[0], carry.state.physics.outcome.state), rows


@pytest.mark.parametrize(
    ("name", "limit", "terminates"), [("CartPole-v1", 100, True), ("Pendulum-v1", 7, False)]
)
def test_gymnax(name, limit, terminates):
    theirs, params = pytest.importorskip("gymnax").make(name)
    params = params.replace(max_steps_in_episode=limit)
    state, rows = first_episode(interop.from_gymnax(theirs, params), limit)
    for t, action in enumerate(rows["actions"]):
        _, state, reward, terminated, truncated, info = theirs.step(KEY, state, action, params)
        np.testing.assert_allclose(rows["new_obs"][t], info["final_observation"], atol=1e-5)
        assert rows["rewards"][t] == pytest.approx(float(reward), abs=1e-4)
        assert (rows["terminateds"][t], rows["truncateds"][t]) == (terminated, truncated)
    assert (terminated, truncated) == (terminates, not terminates)


def test_a_termination_at_the_time_limit_stands():
    theirs, params = pytest.importorskip("gymnax").make("CartPole-v1")
    env = interop.from_gymnax(theirs, params.replace(max_steps_in_episode=1, x_threshold=0.0))
    _, timestep = env.step(env.reset(KEY)[0], jnp.array(0))
    assert (timestep.last(), timestep.discount) == (True, 0)


def test_the_whole_loop_on_gymnax(optimised):
    pytest.importorskip("gymnax")
    env = interop.from_gymnax("CartPole-v1")
    run = jaxrl.train(env, agent=PPO(3e-3, 0.99, 0.95, num_steps=128), steps=100_000)
    assert jaxrl.evaluate(env, run.policy, KEY)["returns"].mean() > 400
    logs = jaxrl.rollout(env, run.policy, KEY, 200, 500)
    results = jaxrl.ope.WeightedImportanceSampling(run.policy, 0.99).estimate(logs)
    truth = jaxrl.evaluate(env, run.policy, KEY, 1000, deterministic=False)["values"].mean()
    assert results["v_target_low"] <= truth <= results["v_target_high"]


def follow(theirs, state, rows, repeat=1):
    step = jax.jit(theirs.step)
    for t, action in enumerate(rows["actions"]):
        states = [state := step(state, action) for _ in range(repeat)]
        np.testing.assert_allclose(rows["new_obs"][t], state.obs, atol=1e-3)
        assert rows["rewards"][t] == pytest.approx(float(sum(x.reward for x in states)), abs=1e-4)
        assert rows["terminateds"][t] == state.done


def test_brax():
    envs = pytest.importorskip("brax.envs")
    theirs = envs.get_environment("inverted_pendulum", backend="mjx")
    state, rows = first_episode(interop.from_brax(theirs), 100)
    follow(theirs, state, rows)
    assert rows["terminateds"][-1]

    wrapped = envs.training.wrap(theirs, episode_length=2, action_repeat=2)
    state, rows = first_episode(interop.from_brax(wrapped), 1)
    follow(theirs, state, rows, repeat=2)
    assert rows["truncateds"].tolist() == [True]
    with pytest.raises(ValueError, match="out of its AutoResetWrapper"):
        interop.from_brax(envs.Wrapper(wrapped))


def test_playground():
    pytest.importorskip("mujoco_playground")
    assert interop.from_playground("CartpoleBalance").step_limit == 1000
    env = interop.from_playground("CartpoleBalance", episode_length=5)
    state, rows = first_episode(env, 5)
    follow(env.physics.env, state, rows)
    assert rows["truncateds"].tolist() == [False] * 4 + [True]


def test_a_run_knows_its_guest_again():
    load = pytest.importorskip("mujoco_playground").registry.load
    options = {"impl": "jax", "episode_length": 10, "action_repeat": 2}
    envs = [
        interop.from_playground(load(f"Cartpole{x}", None, options)) for x in ("Balance", "Swingup")
    ]
    assert envs[0].step_limit == 5
    with pytest.raises(ValueError, match="impl='warp'"):
        interop.from_playground(load("CartpoleBalance", None, {"impl": "warp"}))
    assert assembly.describe("env", envs[0]) != assembly.describe("env", envs[1])
    again = interop.from_playground(load("CartpoleBalance", None, options))
    assert assembly.describe("env", envs[0]) == assembly.describe("env", again)
