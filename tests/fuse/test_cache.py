import dataclasses
from concurrent.futures import ThreadPoolExecutor

import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl.fuse import cache, fuse, machine


@pytest.fixture
def compiles(tmp_path, monkeypatch):
    """An empty cache, and a list that grows with each run of LLVM."""
    monkeypatch.setenv("JAXRL_CACHE_DIR", str(tmp_path))
    calls, original = [], machine.compile_ir
    monkeypatch.setattr(machine, "compile_ir", lambda *args: calls.append(1) or original(*args))
    return calls


def scale(factor, x=2.0):
    return fuse(lambda v: v * factor)(x)


def test_an_equal_function_is_not_compiled_again(compiles):
    assert [scale(3.0), scale(3.0)] == [6, 6]
    assert len(compiles) == 1


def test_large_constants_that_print_alike_have_their_own_entries(compiles):
    tables = np.zeros((2, 2000), np.float32)
    tables[1, 1000] = 5
    assert [fuse(lambda x, t=t: x + jnp.asarray(t)[1000])(1.0) for t in tables] == [1, 6]


def test_a_function_with_a_known_key_is_not_traced_again(compiles):
    traces = []

    def double(x):
        traces.append(x.shape)
        return {"twice": 2 * x}

    for x in (3.0, 3.0, jnp.ones(2), jnp.ones(2)):
        np.testing.assert_array_equal(fuse(double, key="double")(x)["twice"], 2 * x)
    assert traces == [(), (2,)]
    assert fuse(lambda x: {"twice": x + x + 1}, key="another")(3.0)["twice"] == 7


def test_constants_shapes_and_targets_have_their_own_entries(compiles, monkeypatch):
    assert [scale(3.0), scale(4.0), scale(3.0, jnp.ones(2))[1]] == [6, 8, 3]
    for change in ({"optimisation": 1}, {"compiler": "another"}, {"cpu": "generic"}):
        target = dataclasses.replace(machine.host(), **change)
        monkeypatch.setattr(machine, "host", lambda target=target: target)
        assert scale(3.0) == 6
    assert len(compiles) == 6


@pytest.mark.parametrize(
    "damage",
    [lambda b: b"", lambda b: b[:-40], lambda b: b[:200] + bytes([b[200] ^ 1]) + b[201:]],
)
def test_a_damaged_entry_is_rebuilt(damage, compiles, tmp_path):
    scale(3.0)
    (entry,) = tmp_path.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert [scale(3.0), scale(3.0)] == [6, 6]
    assert len(compiles) == 2


def test_an_entry_under_another_name_is_not_used(compiles, tmp_path):
    cache.fetch("first", lambda: b"one")
    (tmp_path / "first.kernel").rename(tmp_path / "second.kernel")
    assert cache.fetch("second", lambda: b"two") == b"two"


def test_racing_writers_leave_one_whole_entry(compiles, tmp_path):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda i: cache.fetch("key", lambda: bytes([i]) * 500_000), range(16)))
    assert [entry.name for entry in tmp_path.iterdir()] == ["key.kernel"]
    assert len(cache.fetch("key", lambda: b"")) == 500_000


def test_a_cache_that_cannot_be_written_only_warns(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("JAXRL_CACHE_DIR", str(tmp_path / "file" / "kernels"))
    with pytest.warns(UserWarning, match="JAXRL_CACHE_DIR"):
        assert scale(3.0) == 6
