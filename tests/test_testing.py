import jax
import jax.numpy as jnp
import numpy as np
import pytest
from dm_env import StepType, TimeStep, specs
from flax import struct

import jaxrl
from jaxrl.testing import check_environment
from jaxrl.wrappers import repeat_action, stack_observations
from tests.toys import Point, Reach


class Walk:
    """A sound environment that is no `Environment` and no pytree, and never ends."""

    def reset(self, key):
        state = {"x": jax.random.uniform(key, (2,)), "count": jnp.int32(0), "key": key}
        return state, self.timestep(StepType.FIRST, state)

    def step(self, state, action):
        state = state | {"x": state["x"] + action.reshape(2), "count": state["count"] + 1}
        return state, self.timestep(StepType.MID, state)

    def timestep(self, kind, state):
        return TimeStep(jnp.int32(kind), state["x"].sum(), jnp.float32(1), {"x": state["x"]})

    def action_spec(self):
        return specs.BoundedArray((2,), np.float32, -1e10, 1e10)

    def observation_spec(self):
        return {"x": specs.BoundedArray((2,), np.float64, -100, 100)}


class Tagged(struct.PyTreeNode):
    tag: object = struct.field(pytree_node=False)


def walk(at_reset=lambda state: {}, at_step=lambda state: {}, output=lambda step: {}, **methods):
    """A `Walk` with some entries of its state, fields of its time step or methods changed."""

    class Faulty(Walk):
        def reset(self, key):
            state, _ = super().reset(key)
            state |= at_reset(state)
            return state, self.timestep(StepType.FIRST, state)

        def step(self, state, action):
            state, timestep = super().step(state, action)
            return state | at_step(state), timestep

        def timestep(self, kind, state):
            timestep = super().timestep(kind, state)
            return timestep._replace(**output(timestep))

    return type("Faulty", (Faulty,), methods)()


def reach(physics=None, **methods):
    task = type("Faulty", (Reach,), methods)(spread=0.5, limit=1.0)
    return jaxrl.Environment(physics or Point(), task, time_limit=1)


def late(physics, value):
    return jnp.where(physics.clock > 0.25, value, 0.0)


NOISE = np.random.default_rng(0)
FAULTS = {
    r"structure.*state\['extra'\] appears": lambda: walk(at_step=lambda s: {"extra": s["x"]}),
    r"state\['last'\] changes from NoneType to an array": lambda: walk(
        lambda s: {"last": None}, lambda s: {"last": s["x"]}
    ),
    r"state\['count'\] changes from int32\[\] to float32\[\]": lambda: walk(
        at_step=lambda s: {"count": s["x"][0]}
    ),
    r"state\['y'\] changes from weakly typed float32\[\] to float32\[\].*second time": lambda: walk(
        lambda s: {"y": 0.0}, lambda s: {"y": s["x"][0]}
    ),
    r"static field state\['t'\].tag changes from 0 to 1.*second time": lambda: walk(
        lambda s: {"t": Tagged(0)}, lambda s: {"t": Tagged(s["t"].tag + 1)}
    ),
    r"second time.*one `reset` to the next.*state\['t'\].tag": lambda: walk(
        lambda s: {"t": Tagged(lambda: 0)}
    ),
    r"observation\['x'\] is float32\[2\], but its spec is float32\[3\]": lambda: walk(
        observation_spec=lambda self: {"x": specs.Array((3,), np.float32)}
    ),
    r"observation\['x'\] appears; .*observation\['y'\] disappears": lambda: walk(
        observation_spec=lambda self: {"y": specs.Array((2,), np.float32)}
    ),
    r"step 2: observation\['x'\] is .* allows only": lambda: walk(
        at_step=lambda s: {"x": s["x"] + 200}
    ),
    r"reward is float32\[1\]": lambda: walk(output=lambda t: {"reward": t.reward[None]}),
    r"reward is int32\[\]": lambda: walk(output=lambda t: {"reward": jnp.int32(0)}),
    "discount is 2.0": lambda: walk(output=lambda t: {"discount": 2 * t.discount}),
    r"action spec Array\(shape=\(3,\).*reshape": lambda: walk(
        action_spec=lambda self: specs.Array((3,), np.float32)
    ),
    r"action\['arm'\] has a int for a spec": lambda: walk(action_spec=lambda self: {"arm": 2}),
    "not finite at step 1: reward is NaN": lambda: walk(
        output=lambda t: {"reward": t.reward / t.first()}
    ),
    "step_type is 1 after `reset`": lambda: walk(output=lambda t: {"step_type": jnp.int32(1)}),
    "step_type is 2 at step 2, but must be FIRST": lambda: walk(
        output=lambda t: {"step_type": 2 * t.step_type}
    ),
    r"static field holds an array.*state.task.limit\.": lambda: jaxrl.Environment(
        Point(), Reach(limit=np.ones(1))
    ),
    r"another start each time.*state\['goal'\].*not with NumPy": lambda: walk(
        lambda s: {"goal": jnp.float32(NOISE.random())}
    ),
    "ignores its key": lambda: walk(lambda s: {"x": jnp.ones(2)}),
    "`reset` fails under `jit`": lambda: walk(lambda s: {"y": float(s["x"][0])}),
    "fails under `vmap`": lambda: walk(
        lambda s: {"y": jax.pure_callback(np.sin, jax.ShapeDtypeStruct((2,), "f"), s["x"])}
    ),
    r"must return \(state, dm_env.TimeStep\)": lambda: walk(step=lambda self, s, a: (s, 0.0)),
    # What an `Environment` masks, or refuses by itself.
    r"diverges at step 3: observation\['bad'\] is NaN or infinite\.$": lambda: reach(
        get_observation=lambda self, physics: {"x": physics.x, "bad": late(physics, np.nan)}
    ),
    r"diverges after `reset`: observation is NaN": lambda: reach(
        get_observation=lambda self, physics: jnp.log(physics.x + 0.4)
    ),
    r"diverges at step 2: reward is NaN or infinite\.$": lambda: stack_observations(
        repeat_action(reach(get_reward=lambda self, physics: late(physics, np.inf)), 2), 2
    ),
    r"state.physics.x is NaN.*check_divergence": lambda: reach(Point(gain=np.inf)),
    r"step 1: reward is .* allows only 0.0 to 1.0": lambda: reach(
        step_spec=lambda self, physics: TimeStep(
            None, specs.BoundedArray((), float, 0, 1), None, None
        )
    ),
    r"physics.x is float32\[\] after `reset`, but becomes float32\[1\]": lambda: reach(
        before_step=lambda self, action, physics: (self, physics.replace(x=action))
    ),
    "`step` fails under `jit`.*Tracer": lambda: reach(
        action_spec=lambda self, physics: specs.BoundedArray((1,), float, 0, self.goal)
    ),
}


@pytest.mark.parametrize("message", FAULTS)
def test_each_fault_is_named(message):
    with pytest.raises(AssertionError, match=f"(?s){message}"):
        check_environment(FAULTS[message](), num_steps=5)


def test_sound_environments_pass():
    assert check_environment(Walk()) is None
    wrapped = stack_observations(repeat_action(reach(), 3), 2)
    assert check_environment(wrapped, key=jax.random.PRNGKey(1), num_steps=12) is None


def test_a_fixed_start_passes_only_if_it_is_declared():
    env = jaxrl.Environment(Point(), Reach(limit=1e10))
    with pytest.raises(AssertionError, match="fixed_start=True"):
        check_environment(env, num_steps=3)
    check_environment(env, num_steps=3, fixed_start=True)


def test_bad_arguments_are_named():
    with pytest.raises(TypeError, match="Reach is not an environment: it has no `reset`"):
        check_environment(Reach())
    with pytest.raises(ValueError, match="num_steps"):
        check_environment(Walk(), num_steps=0)


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["fused", "native"])
def test_a_suite_task_passes(engine):
    env = jaxrl.suite.load("pendulum", "swingup", engine)
    assert check_environment(repeat_action(env, 2)) is None


def test_a_static_array_is_found_though_jit_takes_it_for_a_number_that_it_has_seen():
    jaxrl.Environment(Point(), Reach(limit=1.0)).reset(jax.random.key(0))
    with pytest.raises(AssertionError, match="static field holds an array"):
        jaxrl.testing.check_environment(jaxrl.Environment(Point(), Reach(limit=np.ones(1))))
