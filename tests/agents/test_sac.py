import jax
import numpy as np
import pytest

import jaxrl
from tests.agents.probes import AGENTS, probe, seeing, train
from tests.toys import Point, Reach

AGENT = AGENTS["sac"]


def test_the_temperature_brings_the_entropy_to_its_target():
    state, metrics = train(probe(aim=1.0, lifetime=0.05), AGENT.replace(target_entropy=-0.5))
    assert state.policy.distribution(seeing(1.0)).entropy() == pytest.approx(-0.5, abs=0.1)
    assert metrics["entropy"][-10:].mean() == pytest.approx(-0.5, abs=0.05)


def test_the_replay_holds_the_latest_steps_oldest_first():
    env = jaxrl.Environment(Point(), Reach(limit=30.0), time_limit=100.0)
    agent = AGENT.replace(num_envs=2, num_steps=3, buffer_size=11, warmup_steps=11, num_updates=1)
    start = agent.init(env, jax.random.key(0))
    assert start.replay.to_batch().count == 0

    state, _ = agent.step(env, start)
    assert state.replay.to_batch()["t"].tolist() == [[0, 1, 2]] * 2
    jax.tree.map(np.testing.assert_array_equal, state.policy.params, start.policy.params)
    for _ in range(2):
        state, _ = agent.step(env, state)
    batch = state.replay.to_batch()
    assert (state.replay.count, batch["t"].tolist()) == (12, [[3, 4, 5, 6, 7, 8]] * 2)
    moves = batch["new_obs"]["x"] - batch["obs"]["x"]
    np.testing.assert_allclose(moves, 0.1 * batch["actions"][..., 0], atol=1e-5)
    assert np.isfinite(jaxrl.ope.ImportanceSampling(state.policy, 0.9).estimate(batch)["v_target"])


@pytest.mark.parametrize("name", ["sac", "svg"])
def test_the_replay_is_updated_in_place(name):
    agent, env = AGENTS[name].replace(buffer_size=2**22), probe()
    state = jax.eval_shape(agent.init, env, jax.random.key(0))
    run = jax.jit(lambda state: agent.train(env, state, 3), donate_argnums=0)
    memory = run.lower(state).compile().memory_analysis()
    assert memory.temp_size_in_bytes < 2**22  # less than its smallest column
    assert memory.alias_size_in_bytes > 0.99 * memory.argument_size_in_bytes
