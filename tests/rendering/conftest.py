import os

import mujoco
import pytest

from jaxrl.physics import opengl


@pytest.fixture
def gl(monkeypatch):
    """Turns rendering on, and skips the test on a host with no OpenGL."""
    if os.environ.get("MUJOCO_GL") == "disable":
        monkeypatch.delenv("MUJOCO_GL")
    try:
        with opengl.context(mujoco.MjModel.from_xml_string("<mujoco/>")):
            pass
    except RuntimeError as error:
        pytest.skip(str(error))
