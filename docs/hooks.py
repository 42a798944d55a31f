"""Gives the built manual the files outside `docs` that it links to: examples and the changelog."""

import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel

ROOT = Path(__file__).parents[1]


def on_files(files: Files, config: MkDocsConfig) -> Files:
    changelog = (ROOT / "CHANGELOG.md").read_text("utf-8").replace("](docs/", "](")
    files.append(File.generated(config, "CHANGELOG.md", content=changelog))
    for path in (x for x in (ROOT / "examples").rglob("*") if x.suffix in (".py", ".xml")):
        name = path.relative_to(ROOT).as_posix()
        page = f"# {name}\n\n```{path.suffix[1:]}\n{path.read_text('utf-8')}```\n"
        level = InclusionLevel.NOT_IN_NAV
        files.append(File.generated(config, f"{name}.md", content=page, inclusion=level))
    return files


def on_page_markdown(markdown: str, **_: object) -> str:
    markdown = re.sub(r"\]\(\.\./(examples/[^)]+)\)", r"](\1.md)", markdown)
    return markdown.replace("](../CHANGELOG.md", "](CHANGELOG.md")
