import ast
import dataclasses
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from jaxrl._core import files
from jaxrl.fuse import cache, fuse, machine
from jaxrl.physics import compiled
from tests.physics.models import HOPPER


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


def test_a_killed_writers_draft_is_removed_without_a_search_for_every_entry(compiles, tmp_path):
    def abandon():
        (tmp_path / f".draft.{'0' * 16}").mkdir()
        (tmp_path / f".draft.{'0' * 16}.lock").touch()

    abandon()
    cache.fetch("first", lambda: b"one")
    assert not list(tmp_path.glob(".draft*"))
    abandon()
    cache.fetch("second", lambda: b"two")
    assert list(tmp_path.glob(".draft*"))
    files.remove_abandoned(tmp_path)
    assert sorted(x.name for x in tmp_path.iterdir()) == ["first.kernel", "second.kernel"]


def test_sources_depend_on_subfolders_and_on_names_but_not_on_the_place(tmp_path):
    def digest(name, contents):
        for file, text in contents.items():
            (path := tmp_path / name / file).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        return cache.sources(tmp_path / name)

    trees = [
        {"a.py": "x = 1"},
        {"b.py": "x = 1"},
        {"a.py": "x = 1", "deep/er/a.py": "y = 1"},
        {"a.py": "x = 1", "deep/er/a.py": "y = 2"},
        {"a.py": "x = 1", "deep/a.py": "y = 2"},
    ]
    assert len({digest(str(i), tree) for i, tree in enumerate(trees)}) == len(trees)
    assert digest("elsewhere", trees[2]) == cache.sources(tmp_path / "2")


def imported_by(file, found):
    """Adds the files of jaxrl that `file` imports, at any depth and also within functions."""
    root = Path(jaxrl.__file__).parents[1]
    for node in ast.walk(ast.parse(file.read_text("utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for name in (f"{getattr(node, 'module', '')}.{x.name}" for x in node.names):
                path = root.joinpath(*name.split("."))
                places = [y for x in (path, path.parent) for y in (f"{x}.py", x / "__init__.py")]
                source = next(filter(Path.is_file, map(Path, places)), None)
                if source and source not in found:
                    found.add(source)
                    imported_by(source, found)
    return found


def test_a_physics_kernels_key_covers_all_the_code_that_can_be_in_it(monkeypatch):
    hashed, sources = set(), cache.sources
    for module in (cache, jaxrl.fuse):
        monkeypatch.setattr(module, "sources", lambda x: hashed.add(x) or sources(x))
    physics = jaxrl.MujocoPhysics.from_xml_string(HOPPER, "native")
    compiled.FusedEngine(physics.backend.model, physics.backend.dtype)

    used = imported_by(Path(compiled.__file__), set())
    assert {"dynamics.py", "solver.py", "messages.py", "simplify.py"} <= {x.name for x in used}
    assert [x for x in used if not hashed & set(x.parents)] == []
