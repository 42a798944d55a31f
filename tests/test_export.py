"""Code meant for accelerators lowers for them, with none present."""

import jax
import pytest

import jaxrl
from jaxrl import ope
from tests.ope.tabular import TARGET, Table, simulate
from tests.toys import keys

PLATFORMS = ("cuda", "tpu")
ENGINES = pytest.mark.parametrize(
    ("engine", "platforms"), [("mjx", PLATFORMS), ("fused", ("cuda",))], ids=["mjx", "fused"]
)
SMALL = {"hidden_sizes": (8,), "num_updates": 10}
ESTIMATORS = {
    "IS": (ope.ImportanceSampling, {}),
    "WIS": (ope.WeightedImportanceSampling, {}),
    "IS without probabilities": (ope.ImportanceSampling, {"behavior": ope.FittedBehavior(**SMALL)}),
    "DM": (ope.DirectMethod, {"q_model": ope.FittedQ(**SMALL)}),
    "DR": (ope.DoublyRobust, {"q_model": ope.FittedQ(**SMALL)}),
    "WDR": (ope.WeightedDoublyRobust, {"q_model": ope.FittedQ(**SMALL)}),
    "model": (ope.ModelBased, {"model": ope.DynamicsEnsemble(**SMALL)}),
}


def lower(function, platforms, *args):
    """The shapes of the leaves of its result. It must compute them without the host."""
    kernel = jax.export.DisabledSafetyCheck.custom_call("__gpu$xla.gpu.ptx")
    leaves, tree = jax.tree.flatten(args)
    flat = jax.jit(lambda *leaves: jax.tree.leaves(function(*tree.unflatten(leaves))))
    exported = jax.export.export(flat, platforms=platforms, disabled_checks=[kernel])(*leaves)
    assert exported.platforms == platforms
    assert "callback" not in exported.mlir_module()
    return [x.shape for x in exported.out_avals]


@pytest.mark.slow
def test_an_environment_with_contacts():
    env = jaxrl.suite.load("quadruped", "walk", "mjx")

    def first_step(key):
        return env.step(env.reset(key)[0], env.action_spec().maximum)[1].reward

    assert lower(jax.vmap(first_step), PLATFORMS, keys(4)) == [(4,)]


@ENGINES
@pytest.mark.slow
def test_a_rollout(engine, platforms):
    env = jaxrl.suite.load("cartpole", "swingup", engine)
    policy = jaxrl.MLPPolicy.create(env.observation_spec(), env.action_spec(), jax.random.key(0))
    shapes = lower(
        lambda key: jaxrl.rollout(env, policy, key, 4, 9)["rewards"], platforms, *keys(1)
    )
    assert shapes == [(4, 9)]


@ENGINES
@pytest.mark.parametrize("kind", [jaxrl.agents.PPO, jaxrl.agents.SAC, jaxrl.agents.SVG])
@pytest.mark.slow
def test_a_training_iteration(kind, engine, platforms):
    env, agent = jaxrl.suite.load("cartpole", "swingup", engine), kind(num_envs=8, num_steps=8)
    state = jax.eval_shape(lambda key: agent.init(env, key), jax.random.key(0))
    shapes = lower(lambda state: agent.step(env, state)[0], platforms, state)
    assert shapes == [x.shape for x in jax.tree.leaves(state)]


@pytest.mark.parametrize(
    "name", [x if x == "WIS" else pytest.param(x, marks=pytest.mark.slow) for x in ESTIMATORS]
)
def test_an_estimator_with_its_training(name):
    def value(batch):
        kind, models = ESTIMATORS[name]
        estimator, _ = kind(Table(TARGET), 0.9, **models).train(batch, jax.random.key(0))
        return [estimator.estimate(batch)[x] for x in ("v_target", "v_target_low", "v_target_high")]

    assert lower(value, PLATFORMS, jaxrl.SampleBatch(simulate(40))) == [()] * 3
