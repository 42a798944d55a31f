import jax
import pytest


@pytest.fixture(scope="module", autouse=True)
def compile_quickly():
    """Nearly all of these tests' time goes on compiling programs that then run for a moment."""
    before = jax.config.read("jax_disable_most_optimizations")
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", before)
