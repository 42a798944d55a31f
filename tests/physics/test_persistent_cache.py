"""Programs that simulate can be stored by JAX, and run in another process."""

import json
import os
import subprocess
import sys

import pytest

PROGRAM = """
import json, sys
import jax, numpy as np
from jaxrl import MujocoPhysics

XML = '''<mujoco><option gravity="0 0 {}"/>
<worldbody><body><joint type="slide" axis="0 0 1"/><geom size="1"/></body></worldbody></mujoco>'''

events, results = [], {}
jax.monitoring.register_event_listener(lambda name, **_: events.append(name))
for case in sys.argv[1:]:
    engine, gravity = case.split()
    physics = MujocoPhysics.from_xml_string(XML.format(gravity), engine)

    def fall(speed):
        return physics.with_data(qvel=speed).forward().step(10).data.qvel[0]

    lowered = jax.jit(jax.vmap(fall)).lower(np.arange(3.0))
    events.clear()
    compiled = lowered.compile()
    is_hit = "/jax/compilation_cache/cache_hits" in events
    results[case] = is_hit, compiled(np.arange(3.0)).tolist()
print(json.dumps(results))
"""


@pytest.mark.slow
def test_a_second_process_loads_each_models_own_program(tmp_path):
    (script := tmp_path / "fall.py").write_text(PROGRAM)
    env = os.environ | {
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path / "cache"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        "PYTHONPATH": os.pathsep.join(sys.path),
    }

    def run(seed, *cases):
        command, seeded = [sys.executable, script, *cases], env | {"PYTHONHASHSEED": seed}
        return json.loads(subprocess.check_output(command, env=seeded, timeout=600))

    first = run("1", "native -1", "native -2", "fused -1")
    second = run("2", "native -3", "fused -1", "native -2", "native -1")
    assert not any(is_hit for is_hit, _ in first.values())
    assert not second["native -3"][0]
    for case, (_, speeds) in first.items():
        assert second[case] == [True, speeds], case
    for case, (_, speeds) in second.items():
        gain = float(case.split()[1]) * 10 * 0.002
        assert speeds == pytest.approx([gain, 1 + gain, 2 + gain], abs=1e-5), case
