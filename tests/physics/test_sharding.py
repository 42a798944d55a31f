import pytest

from tests.test_package import run_python

# With each new reward the physics is known to the cache, and is first traced within the mesh.
CODE = """
import jax, numpy as np, jaxrl
jax.config.update("jax_num_cpu_devices", 2)
env = jaxrl.suite.load("pendulum", "swingup")

class Scaled(type(env.task)):
    def get_reward(self, physics):
        return physics.data.qpos[0] * {scale}

env, keys = env.replace(task=Scaled()), jax.random.split(jax.random.key(0), 4)
mesh, rows = jax.make_mesh((2,), ("rows",), (jax.sharding.AxisType.Auto,)), jax.P("rows")
run = jax.vmap(lambda key: env.step(env.reset(key)[0], 0.5)[1].reward)
if {scale} == 2:
    sharded = jax.shard_map(run, mesh=mesh, in_specs=rows, out_specs=rows, check_vma=False)
    actual = jax.jit(sharded)(keys)
else:
    with jax.set_mesh(mesh):
        actual = jax.jit(run)(jax.device_put(keys, rows))
np.testing.assert_array_equal(actual, jax.jit(run)(keys))
"""


@pytest.mark.slow
def test_an_edited_task_runs_on_a_mesh_with_a_warm_cache(tmp_path):
    for scale in (1, 2, 3):
        assert run_python(CODE.format(scale=scale), tmp_path) == ""
