import re
import subprocess
import sys
from pathlib import Path

import jaxrl

ROOT = Path(__file__).parent.parent


def run_python(code, folder):
    result = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, cwd=folder, timeout=600
    )
    assert result.returncode == 0, result.stderr
    return result.stdout + result.stderr


def test_importing_is_silent_and_mujoco_waits_until_it_is_needed(tmp_path):
    code = """
import sys, jax
before = dict(jax.config.values)
import jaxrl
assert not {"mujoco", "llvmlite", "matplotlib"} & sys.modules.keys()
jaxrl.suite.load("cheetah", "run", "native")
assert "dm_control" not in sys.modules
assert all(jax.config.values[name] == value for name, value in before.items())
"""
    assert run_python(code, tmp_path) == ""
    assert not list(tmp_path.iterdir())


def test_every_public_name_exists_and_is_in_the_manual():
    manual = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    for name in jaxrl.__all__:
        assert getattr(jaxrl, name)
        assert name in manual


def test_the_readmes_example_runs(tmp_path):
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    assert "v_target" in run_python(example, tmp_path)
