"""Sphinx settings. Build with `make docs`."""

from typing import Any

project = "skevalopt"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
exclude_patterns = ["_build"]
default_role = "literal"
myst_heading_anchors = 3
autodoc_typehints = "none"
autodoc_member_order = "bysource"
napoleon_use_ivar = True
napoleon_use_rtype = False


def is_handed_on(app: Any, what: str, name: str, member: Any, skip: bool, options: Any) -> Any:
    """Leave scikit-learn's own objects, which our modules hand on, to its manual."""
    home = getattr(member, "__module__", None) or getattr(member, "__name__", "")
    return (what == "module" and home.startswith("sklearn.")) or None


def setup(app: Any) -> None:
    app.connect("autodoc-skip-member", is_handed_on)
