import ast
import importlib
import subprocess
import sys
from pathlib import Path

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


def private_names(tree):
    """Those that a module defines, and those that it uses as attributes or imports."""
    defined, used = set(), set()
    for node in ast.walk(tree):
        match node:
            case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
                defined.add(name)
            case ast.Name(id=name, ctx=ast.Store()):
                defined.add(name)
            case ast.Attribute(attr=name, ctx=ast.Store()):
                defined.add(name)
            case ast.Attribute(attr=name) | ast.alias(name=name) | ast.keyword(arg=str(name)):
                used.add(name)
    return ({x for x in names if x.startswith("_") and x[-1] != "_"} for names in (defined, used))


def test_no_module_uses_or_overrides_anothers_private_names():
    of_libraries, found = {"_asdict", "_fields", "_impl", "_make", "_replace"}, []
    for path in sorted(set((ROOT / "jaxrl").rglob("*.py")) - {ROOT / "jaxrl" / "__main__.py"}):
        defined, used = private_names(ast.parse(path.read_bytes()))
        name = ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
        classes = [x for x in vars(importlib.import_module(name)).values() if isinstance(x, type)]
        for own in (x for x in classes if x.__module__ == name):
            bases = [x for x in own.__mro__ if x.__module__.startswith("jaxrl.")]
            inherited = {k for x in bases if x.__module__ != name for k in vars(x)}
            found += [f"{name}: {x}" for x in defined & inherited & vars(own).keys() - {"_class"}]
        found += [f"{name}: {x}" for x in used - defined - of_libraries]
    assert found == []
