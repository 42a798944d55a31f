"""The checks of test_meshes.py: `python -m tests.on_a_mesh CHECKS [PORT PROCESS]`."""

import re
import sys
import tempfile

import jax
import numpy as np
import pytest
from jax.experimental.multihost_utils import process_allgather

import jaxrl
from jaxrl import ope
from tests.agents.probes import AGENTS, modes, probe
from tests.multi_agent import games
from tests.toys import Constant, Point, Reach, assert_trees_equal


def assert_close(actual, expected):
    actual = process_allgather(actual, tiled=True)
    jax.tree.map(lambda x, y: np.testing.assert_allclose(x, y, 1e-5, 1e-5), actual, expected)


def roll_out(env, mesh):
    arguments = env, Constant(), jax.random.key(0), 8, 25
    batch, alone = jaxrl.rollout(*arguments, mesh=mesh), jaxrl.rollout(*arguments)
    assert {shard.data.shape for shard in batch["rewards"].addressable_shards} == {(2, 25)}
    assert_close(batch, alone)
    return batch, alone


def results(mesh):
    env = jaxrl.Environment(Point(), Reach(spread=1.0, wall=1.2), time_limit=1.0)
    batch, alone = roll_out(env, mesh)
    for kind in (ope.ImportanceSampling, ope.WeightedImportanceSampling):
        one, many = (kind(Constant(0.9), 0.9, mesh=x) for x in (None, mesh))
        assert_close(many.estimate(batch), one.estimate(alone))
    rows = alone.flatten()[:199].shuffle(jax.random.key(1))  # which four do not divide
    assert_close(many.estimate(rows), one.estimate(rows))
    with jax.set_mesh(mesh), pytest.raises(ValueError, match="must be Auto"):
        jaxrl.rollout(env, Constant(), jax.random.key(0), 4, mesh=mesh)
    with pytest.raises(ValueError, match=r"4 devices must divide num_envs \(6\)"):
        jaxrl.rollout(env, Constant(), jax.random.key(0), 6, mesh=mesh)


def learning(mesh):
    agent, env = AGENTS["ppo"].replace(mesh=mesh), probe(aim=1.0, lifetime=0.05)
    state, metrics = agent.train(env, agent.init(env, jax.random.key(0)), 60)
    with tempfile.TemporaryDirectory() as folder:
        assert jaxrl.load_policy("tests/data/policy-v1").layout
        jaxrl.save_policy(folder, state.policy)
        assert_trees_equal(jaxrl.load_policy(folder), jax.device_get(state.policy))
    assert modes(jax.device_get(state.replace(carry=None, returns=None, key=None))) == (
        pytest.approx([-0.5, 0.5], abs=0.06)
    )
    assert np.asarray(metrics["episodes"]).tolist() == [32 * 16] * 60
    program = jax.jit(agent.step).lower(env, state).compile().as_text()
    assert "all-reduce" in program
    assert "all-gather" not in program  # rows stay on their devices


def agents(mesh):
    env, key = games.Signs(length=3), jax.random.key(0)
    agent = jaxrl.agents.MAPPO(games.config(), AGENTS["ppo"].replace(mesh=mesh))
    state = agent.init(env, key)
    arguments = env, jax.device_get(state.policy), key, 8, 25
    batch, alone = (jaxrl.multi_agent.rollout(*arguments, mesh=x) for x in (mesh, None))
    assert {shard.data.shape for shard in batch["up"]["rewards"].addressable_shards} == {(4, 25)}
    assert_close(batch, alone)
    step = jax.jit(agent.step).lower(env, state).compile()
    assert "all-gather" not in step.as_text()
    assert step(env, state)[1]["episodes"] == 32 * 5


def replay(mesh):
    for name in ("sac", "svg"):
        replay_of(AGENTS[name].replace(num_updates=2, warmup_steps=0), mesh)


def replay_of(alone, mesh):
    env, key = probe(aim=1.0), jax.random.key(0)
    agent = alone.replace(mesh=mesh)
    state = agent.init(env, key)
    step = jax.jit(agent.step).lower(env, state).compile()
    state, metrics = step(env, state)
    expected = alone.step(env, alone.init(env, key))
    assert_close((state.critic_params, metrics), (expected[0].critic_params, expected[1]))
    assert {x.data.shape for x in state.replay._usable.addressable_shards} == {(64, 8)}
    assert not re.search(r"\[64,32\b", step.as_text())  # no device holds the whole buffer


def runs(mesh):
    sizes = {"num_envs": 8, "num_steps": 8, "num_minibatches": 2, "sequence_length": 4}
    settings = {"actor": jaxrl.networks.GRU(4), "anneal": False, "eval_episodes": 2} | sizes
    with tempfile.TemporaryDirectory() as folder:
        first = jaxrl.train(probe(aim=1.0), folder, steps=64, mesh=mesh, **settings)
        assert len(first.state.carry.memory.sharding.device_set) == 4
        run = jaxrl.train(probe(aim=1.0), folder, steps=128, resume=True, **settings)
    alone = jaxrl.train(probe(aim=1.0), steps=128, **settings)
    assert_close(run.policy, alone.policy)


def engines(mesh):
    for engine in ("fused", "native"):
        roll_out(jaxrl.suite.load("pendulum", "swingup", engine), mesh)


def context(mesh):
    env, mesh = jaxrl.Environment(Point(), Reach()), jax.sharding.Mesh(jax.devices(), "envs")
    alone = jaxrl.rollout(env, Constant(), jax.random.key(0), 8, 25)
    expected = ope.ImportanceSampling(Constant(0.9), 0.9).estimate(alone)
    with jax.set_mesh(mesh):
        placed = jax.device_put(alone, jax.P("envs"))
        batch = jaxrl.rollout(env, Constant(), jax.random.key(0), 8, 25, mesh=mesh)
        actual = ope.ImportanceSampling(Constant(0.9), 0.9, mesh=mesh).estimate(placed)
    assert_close((batch, actual), (alone, expected))


if __name__ == "__main__":
    checks, *cluster = sys.argv[1:]
    jax.config.update("jax_num_cpu_devices", 2 if cluster else 4)
    if cluster:
        address = f"127.0.0.1:{cluster[0]}"
        jax.distributed.initialize(
            address,
            num_processes=2,
            process_id=int(cluster[1]),
            cluster_detection_method="deactivate",
            coordinator_bind_address=address,
        )
    for check in checks.split(","):
        globals()[check](jax.make_mesh((2, 2), ("hosts", "devices")))
