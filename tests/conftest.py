"""Keeps the tests' compiling short, and their caches out of the user's."""

import gc
import importlib.metadata
import os
from pathlib import Path

import pytest

# Most of a test's time goes on compiling small programs that run once.
QUICK_FLAGS = "--xla_cpu_parallel_codegen_split_count=1"
if importlib.metadata.version("jaxlib").startswith("0.10."):
    QUICK_FLAGS += " --xla_cpu_use_fusion_emitters=false"


def pytest_addoption(parser):
    parser.addoption("--optimise", action="store_true", help="let XLA compile as it does for users")


def pytest_configure(config):
    """Workers, and the processes that tests start, inherit all this, and share the caches."""
    os.environ.setdefault("MUJOCO_GL", "disable")
    cache = os.environ.setdefault("JAXRL_CACHE_DIR", str(config.rootpath / ".test_cache"))
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", f"{cache}/xla")
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.2")
    if not config.getoption("optimise"):
        os.environ.setdefault("XLA_FLAGS", QUICK_FLAGS)
        os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
    gc.set_threshold(100_000, 10, 100)  # tracing makes millions of objects, and few cycles


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    # The longest files first, so that the workers end together.
    items.sort(
        key=lambda item: (
            not item.nodeid.startswith(("tests/suite", "tests/physics", "tests/test_manual"))
        )
    )
    if any("::" in argument for argument in config.args):
        return
    in_ci = {x.function for x in items if not x.get_closest_marker("exhaustive")}
    if never := {x.nodeid.partition("[")[0] for x in items if x.function not in in_ci}:
        raise pytest.UsageError(f"Every case of {sorted(never)} is exhaustive, so CI runs none.")


@pytest.fixture(autouse=True, scope="module")
def _few_mappings():
    """Each compiled program maps memory many times, and XLA aborts at Linux's limit of 65,530."""
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 20_000:
        import jax

        jax.clear_caches()
        gc.collect()


@pytest.fixture
def optimised():
    """For a test that computes for longer than it compiles."""
    import jax

    before = jax.config.values["jax_disable_most_optimizations"]
    jax.config.update("jax_disable_most_optimizations", False)
    yield
    jax.config.update("jax_disable_most_optimizations", before)


@pytest.fixture
def gl(monkeypatch):
    """Turns rendering on, and skips the test on a host with no OpenGL."""
    import mujoco

    from jaxrl.physics import opengl

    if os.environ.get("MUJOCO_GL") == "disable":
        monkeypatch.delenv("MUJOCO_GL")
    try:
        with opengl.context(mujoco.MjModel.from_xml_string("<mujoco/>")):
            pass
    except RuntimeError as error:
        pytest.skip(str(error))
