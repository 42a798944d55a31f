import jax
import pytest

_FLAG = "jax_disable_most_optimizations"


@pytest.fixture
def optimized():
    """For a test that runs one program hundreds of times."""


@pytest.fixture(autouse=True)
def compile_quickly(request):
    """Most of these tests' time goes on compiling programs that then run for a moment."""
    runs_long = "optimized" in request.fixturenames or "slow" in request.keywords
    before = jax.config.read(_FLAG)
    jax.config.update(_FLAG, not runs_long)
    yield
    jax.config.update(_FLAG, before)
