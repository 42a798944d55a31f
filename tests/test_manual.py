"""The manual's Python runs as it is printed, and the manual has every public name."""

import importlib
import re
from pathlib import Path

import pytest

import jaxrl

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [x for x in (ROOT / "README.md", *ROOT.glob("docs/*.md")) if BLOCK.search(x.read_text())]


@pytest.mark.slow
@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: page.name)
def test_a_pages_python_runs_from_top_to_bottom(page, tmp_path, monkeypatch, request):
    if fixture := {"rendering.md": "gl", "tutorial.md": "optimised"}.get(page.name):
        request.getfixturevalue(fixture)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    text, names = page.read_text("utf-8"), {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        above = "\n" * text.count("\n", 0, block.start(1))  # so a traceback has the page's lines
        exec(compile(above + block[1], page, "exec"), names)
    assert names["jaxrl"] is jaxrl


def test_the_api_reference_has_every_public_name_and_each_has_a_docstring():
    pages = "".join(page.read_text("utf-8") for page in ROOT.glob("docs/api/*.md"))
    listed = set(re.findall(r"^::: (\S+)$", pages, re.MULTILINE))
    public = {f"jaxrl.{name}": getattr(jaxrl, name) for name in jaxrl.__all__}
    for path, module in list(public.items()):
        if isinstance(module, type(importlib)):
            del public[path]
            public |= {f"{path}.{name}": getattr(module, name) for name in module.__all__}
    shown = [x for path, x in public.items() if listed & {path, path.rpartition(".")[0]}]
    assert [path for path, x in public.items() if not any(x is y for y in shown)] == []
    assert [path for path, x in public.items() if callable(x) and not x.__doc__] == []
