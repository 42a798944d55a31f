import json
import subprocess
import sys

import pytest
from typer.testing import CliRunner

import jaxrl
from jaxrl.cli import app


@pytest.mark.slow
def test_help_imports_none_of_the_commands_work():
    code = "import sys, jaxrl.cli; sys.exit(bool({'mujoco', 'matplotlib'} & sys.modules.keys()))"
    assert subprocess.run([sys.executable, "-c", code], timeout=600).returncode == 0


def test_the_list_of_tasks(monkeypatch):
    monkeypatch.setattr(jaxrl.suite, "ALL_TASKS", (("cartpole", "swingup"), ("lqr", "lqr_2_1")))
    cartpole, lqr = json.loads(CliRunner().invoke(app, ["list", "--json"]).stdout)
    assert (cartpole["task"], cartpole["steps"], lqr["steps"]) == ("cartpole-swingup", 1000, None)

    rows = iter([cartpole, lqr | {"auto": "native", "refusals": {"fused": "Why.", "mjx": "Why."}}])
    monkeypatch.setattr("jaxrl.suite.describe", lambda *names: next(rows))
    text = " ".join(CliRunner().invoke(app, ["list"]).stdout.split())
    assert "cartpole-swingup 5 1 1000 fused native fused mjx" in text
    assert "lqr-lqr_2_1 4 1 any native native" in text
    assert "Not on fused and mjx: lqr-lqr_2_1. Why." in text
