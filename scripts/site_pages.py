"""MkDocs hooks. They bring into the site what the manual links to outside docs/, and the Python reference."""

import pathlib
import posixpath
import re
from typing import Any

from mkdocs.structure.files import File, Files

ROOT = pathlib.Path(__file__).parents[1]
LANGUAGES = {".c": "c", ".cpp": "cpp", ".py": "python"}


def on_files(files: Files, config: Any) -> Files:
    pages = {name: (ROOT / name).read_text() for name in ("CHANGELOG.md", "CONTRIBUTING.md", "examples/README.md")}
    for path in (ROOT / "examples").rglob("*"):
        if path.suffix in LANGUAGES:
            code = f"# {path.name}\n\n```{LANGUAGES[path.suffix]}\n{path.read_text()}```\n"
            pages[f"{path.relative_to(ROOT)}.md"] = code
    documented: tuple[str, ...] = ("longarm", "longarm.open", "longarm.weights", "longarm.checkpoint")
    documented += ("longarm.vllm.LongarmTier", "longarm.sglang.LongarmStorage")
    pages["reference/python.md"] = "# Python\n" + "".join(f"\n::: {name}\n" for name in documented)
    for name, content in pages.items():
        files.append(File.generated(config, name, content=content))
    return files


def mend_generated(markdown: str) -> str:
    """MkDoxy misnames the anchors of literal operators, escapes code, and moves the spaces around code in italics."""
    markdown = markdown.replace('(#function-operator""', "(#function-operator")
    markdown = re.sub(r"`[^`\n]+`", lambda code: code[0].replace("\\_", "_"), markdown)
    markdown = re.sub(r"(?<=[^\s\\(])_(?=`[^`\s][^`\n]*`|\[\*\*)", "_ ", markdown)
    return re.sub(r"(?<=[`)]) (?=_?[.,;:](?:_|\s))", "", markdown)


def on_page_markdown(markdown: str, page: Any, **_: object) -> str:
    """Links are written for the repository, where docs/ is a directory. In the site, it is the root."""
    name = page.file.src_uri
    if name.startswith("cpp/"):
        return mend_generated(markdown)
    in_docs = (ROOT / "docs" / name).exists()
    if not in_docs and not (ROOT / name).exists():
        return markdown
    here = posixpath.dirname(name)

    def for_the_site(link: re.Match[str]) -> str:
        target = posixpath.normpath(posixpath.join("docs" if in_docs else "", here, link[1])).removeprefix("docs/")
        target += ".md" if posixpath.splitext(target)[1] in LANGUAGES else ""
        return "](" + posixpath.relpath(target, here or ".")

    return re.sub(r"\]\(([^):#]+)(?=[)#])", for_the_site, markdown)
