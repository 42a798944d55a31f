"""Recurrent policies, through the whole loop."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pandas as pd
import pytest

import jaxrl
from jaxrl import ope
from jaxrl.agents import PPO, minibatches
from jaxrl.distributions import Categorical
from jaxrl.networks import GRU
from tests.agents.probes import probe
from tests.networks.parts import LSTM, SMALL, by_hand, cue, untrained

KEY = jax.random.key(0)
ACTORS = pytest.mark.parametrize("actor", [GRU(8), LSTM()], ids=type)


class Adder(jaxrl.Policy):
    """Remembers the sum of the signs. So it is right with the chance `sigmoid(skill)`."""

    skill: float

    def initial_memory(self):
        return jnp.zeros(())

    def step(self, memory, observation):
        memory += observation["sign"]
        return memory, Categorical(jnp.array([[0, self.skill * memory]]))


def shuffled(batch):
    return batch.flatten()[np.random.default_rng(0).permutation(batch.count)]


@ACTORS
def test_a_rollout_forgets_between_episodes_and_not_between_calls(actor):
    policy, env = untrained(actor, cue()), cue()
    start = jaxrl.Carry.start(env, KEY, 2, policy=policy)
    _, parts = jax.lax.scan(
        lambda carry, key: jaxrl.unroll(env, policy, carry, key, 3), start, jax.random.split(KEY, 3)
    )
    columns = jax.tree.map(lambda x: jax.lax.collapse(x.swapaxes(0, 1), 1, 3), dict(parts))
    rows = (batch := jaxrl.SampleBatch.from_trees(columns)).flatten()
    expected = jax.vmap(Categorical.log_prob)(by_hand(policy, batch), rows["actions"])
    np.testing.assert_allclose(rows["action_logp"], expected, atol=1e-5)
    leaky = by_hand(policy, batch.replace(t=np.tile(np.arange(9), (2, 1))))
    assert np.abs(jax.vmap(Categorical.log_prob)(leaky, rows["actions"]) - expected).max() > 1e-2


def test_one_observation_is_not_enough():
    with pytest.raises(TypeError, match=r"has a memory.*policy\.step"):
        Adder(1.0).distribution({"sign": 1.0})
    carry = jaxrl.Carry.start(cue(), KEY, 2, policy=Adder(1.0))
    with pytest.raises(ValueError, match="The carry holds a memory of the shapes"):
        jaxrl.unroll(cue(), untrained(GRU(4), cue()), carry, KEY)


@pytest.mark.parametrize(("steps", "length"), [(10, 4), (7, 7), (5, 64), (13, 1)])
def test_sequences_hold_every_row_once(steps, length):
    rows = jnp.arange(3 * steps).reshape(3, steps)
    cut, follows, is_new = minibatches.sequences(rows, KEY, length, 2)
    assert len(cut) % 2 == 0
    assert cut.shape[1] <= length
    np.testing.assert_array_equal(np.sort(cut[is_new]), rows.ravel())
    is_next = np.pad((np.diff(cut) == 1) & (cut[:, 1:] % steps > 0), [(0, 0), (1, 0)])
    np.testing.assert_array_equal(follows, is_next)


@pytest.mark.parametrize("actor", [GRU(8), pytest.param(LSTM(), marks=pytest.mark.slow)], ids=type)
def test_learning_sees_the_memories_that_acted(actor):
    """With nothing learned, every ratio is 1 only if sequences start and reset as rollouts did.

    The loss is then the mean advantage, which is 0. So narrow a clip shows any other ratio.
    """
    sizes = {"num_envs": 8, "num_steps": 15, "num_minibatches": 1, "sequence_length": 6}
    agent, env = PPO(0.0, clip=1e-9, actor=actor, **sizes), cue()
    state = agent.init(env, KEY)
    _, metrics = agent.train(env, state.replace(policy=state.policy.reinitialize(KEY, 3.0)), 3)
    np.testing.assert_allclose(metrics["policy_loss"], 0, atol=1e-5)


@pytest.mark.slow
def test_ppo_remembers_for_20_steps(optimised):
    env, sizes = cue(delay=20), SMALL | {"num_steps": 50, "num_minibatches": 4}
    agent = PPO(actor=GRU(16), **sizes)
    state, _ = agent.train(env, agent.init(env, KEY), 40)
    assert jaxrl.evaluate(env, state.policy, KEY)["returns"].mean() == 1
    assert state.value({"sign": 1.0, "clock": 0.0}) == pytest.approx(0.995**20, abs=0.1)


@pytest.mark.parametrize("actor", [GRU(8), pytest.param(LSTM(), marks=pytest.mark.slow)], ids=type)
def test_weights_on_its_own_logs_are_1(actor, tmp_path):
    policy = untrained(actor, cue(), gain=3.0)
    logs = jaxrl.rollout(cue(), policy, KEY, 70, 10)  # of which the last episodes are cut
    jaxrl.write_batch(tmp_path / "logs.parquet", shuffled(logs))
    for rows in (shuffled(logs), jaxrl.read_batch(tmp_path / "logs.parquet")):
        arranged, _ = ope.ImportanceSampling(policy, 1.0).arrange(rows)
        np.testing.assert_allclose(arranged.log_weights, 0, atol=1e-5)


def test_an_episode_without_its_start_is_refused():
    logs = jaxrl.rollout(cue(), Adder(1.0), KEY, 3, 8).flatten()
    estimator = ope.ImportanceSampling(Adder(1.0), 1.0)
    for method in (estimator.estimate, estimator.action_log_likelihood):
        with pytest.raises(ValueError, match="needs each episode from its start"):
            method(logs[logs["t"] > 0])


def test_no_network_is_differentiated_on_rows_of_zeros():
    class Unit(LSTM):
        def __call__(self, memory, observation):
            x = jnp.hstack(jax.tree.leaves(observation)) * self.start[0]
            return memory, x / jnp.linalg.norm(x)

    agent = PPO(actor=Unit(), num_envs=3, num_steps=8, num_minibatches=2, num_epochs=1)
    assert np.isfinite(agent.step(cue(), agent.init(cue(), KEY))[1]["policy_loss"])


@pytest.mark.slow
def test_every_estimator_finds_the_value(optimised):
    logs = shuffled(jaxrl.rollout(cue(2), Adder(0.3), KEY, 3000, 3))
    candidates = {"good": Adder(1.2), "bad": Adder(-0.5)}
    comparison = ope.compare(logs, candidates, 1.0)
    table = comparison.table
    assert (len(table), comparison.winner) == (12, "good")
    truths = np.array([jax.nn.sigmoid(candidates[x].skill) for x in table["policy"]])
    np.testing.assert_allclose(table["v_target"], truths, atol=0.06)
    widths = table["v_target_high"] - table["v_target_low"]  # about four standard errors
    assert np.all((np.abs(table["v_target"] - truths) < widths) & (widths < 0.1))


@pytest.mark.slow
def test_recurrent_logging_policies_and_derivatives():
    loggers = Adder(0.5), Adder(-0.5)
    logs = jaxrl.concat_samples(jaxrl.rollout(cue(1), x, KEY, 2000, 2).flatten() for x in loggers)

    def value(skill, behavior, logs):
        estimator = ope.ImportanceSampling(Adder(skill), 1.0, behavior=behavior, num_resamples=0)
        return estimator.estimate(logs)["v_target"]

    first = logs[:4000].replace(action_logp=None, action_prob=None)
    for behavior, rows in (loggers, logs), (loggers[0], first):
        assert value(1.0, behavior, rows) == pytest.approx(1 / (1 + np.exp(-1)), abs=0.06)

    policy = untrained(GRU(4), cue(1))

    def of_weights(scale):
        own = policy.replace(params=jax.tree.map(lambda x: scale * x, policy.params))
        return ope.ImportanceSampling(own, 1.0).action_log_likelihood(first[:40]).sum()

    slope = float(of_weights(1.01) - of_weights(0.99)) / 0.02
    assert jax.grad(of_weights)(1.0) == pytest.approx(slope, rel=1e-2)


@pytest.mark.parametrize("actor", [GRU(8), pytest.param(LSTM(), marks=pytest.mark.slow)], ids=type)
def test_serving_passes_the_memory_in_and_out(actor, tmp_path):
    policy, env = untrained(actor, probe()), probe(shows_clock=1.0)
    logs = jax.device_get(jaxrl.rollout(env, policy, KEY, 90, 4, deterministic=True))
    predictor = jaxrl.RLPredictor(policy)
    predictor.export_onnx(tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    starts = json.loads(session.get_modelmeta().custom_metadata_map["initial_memory"])
    feed = {name: np.tile(np.float32(x), (90, 1)) for name, x in starts.items()}
    memory = predictor.initial_memory(90)
    for t in range(4):
        rows = np.stack([logs["obs"][x][:, t] for x in ("clock", "sign")], axis=1)
        actions, memory = predictor.predict(rows, memory=memory)
        exported, *after = session.run(None, feed | {"obs": rows})
        feed = dict(zip(feed, after, strict=True))
        np.testing.assert_allclose([actions, exported], [logs["actions"][:, t]] * 2, atol=1e-5)

    table = pd.DataFrame({**logs.flatten()["obs"], "t": logs["t"].ravel()})[:-1]
    table = pd.concat([table[:3], table])  # so that an episode spans two compiled blocks
    found = predictor.predict(table.rename(columns=str.upper))["action0"][3:]
    np.testing.assert_allclose(found, logs["actions"].ravel()[:-1], atol=1e-5)
    with pytest.raises(ValueError, match=r"Row 0.*rebuild the policy's memory"):
        predictor.predict(table[1:])
    with pytest.raises(ValueError, match="Pass each row's as `memory=`"):
        predictor.predict(rows)
    with pytest.raises(ValueError, match="memory must have the shapes"):
        predictor.predict(rows, memory=predictor.initial_memory())
