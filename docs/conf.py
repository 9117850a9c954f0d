"""Render the docs with: python -m sphinx -W docs build/docs"""

import os
import re
from pathlib import Path

from emcm_plugin._version import __version__

DOCS = Path(__file__).resolve().parent
ROOT = DOCS.parent

project = "emcm_plugin"
author = "the emcm_plugin contributors"
copyright = author
release = __version__

extensions = ["myst_parser", "sphinx.ext.autodoc", "numpydoc"]
myst_heading_anchors = 4
default_role = "code"
autodoc_typehints = "none"  # the docstrings give the types in words
numpydoc_show_class_members = False
html_theme_options = {"page_width": "1100px"}

_LINK = re.compile(r"\[([^\]]*)\]\((?!\w+:)([^)#\s]+)(#[^)]*)?\)")


def _relink(text: str, folder: Path, here: Path) -> str:
    """Make links that were written for a repository browser work in the rendered pages."""

    def rewritten(match: re.Match[str]) -> str:
        label, path, anchor = match.groups(default="")
        target = (folder / path).resolve()
        if target == ROOT / "README.md":
            target = DOCS / "index.md"
        elif target.is_dir():
            return f"{label} (`{target.relative_to(ROOT).as_posix()}`)"
        return f"[{label}]({Path(os.path.relpath(target, here)).as_posix()}{anchor})"

    return _LINK.sub(rewritten, text)


def _read(app, page: str, source: list[str]) -> None:
    here = (DOCS / page).parent
    if page == "index":
        source[0] = _relink((ROOT / "README.md").read_text("utf-8"), ROOT, here) + "\n" + source[0]
    else:
        source[0] = _relink(source[0], here, here)


def setup(app) -> None:
    app.connect("source-read", _read)
