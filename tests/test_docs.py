"""Every code example runs, and the docs' table of metrics is the catalog."""

import doctest
import importlib
import pkgutil
import re
from collections import defaultdict
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import skevalopt
from skevalopt.metrics import CATALOG

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def code_blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


@pytest.mark.parametrize("page", list(filter(code_blocks, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "example"}
    for block in code_blocks(page):
        exec(compile(block, page.name, "exec"), namespace)
    plt.close("all")


def test_docstring_examples_hold():
    modules = [
        importlib.import_module(module.name)
        for module in pkgutil.walk_packages(skevalopt.__path__, "skevalopt.")
        if "._kernels" not in module.name
    ]
    results = [doctest.testmod(module) for module in modules]
    plt.close("all")
    assert sum(result.failed for result in results) == 0 < sum(r.attempted for r in results)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def catalog_table():
    averages = defaultdict(list)
    for name, metric in CATALOG.items():
        suffix = f"_{metric.options.get('average')}"
        if name.endswith(suffix):
            averages[name.removesuffix(suffix)].append(f"`{suffix}`")
        else:
            averages[name] = []
    lines = ["| Name | Reads | Better | Averages | Defaults |", "| --- | --- | --- | --- | --- |"]
    for name, suffixes in averages.items():
        metric = CATALOG[name]
        options = [f"`{k}={v}`" for k, v in metric.options.items() if not isinstance(v, str)]
        better = "higher" if metric.greater_is_better else "lower"
        cells = f"`{name}`", metric.prediction, better, ", ".join(suffixes), ", ".join(options)
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def test_the_table_of_metrics_is_the_catalog():
    assert catalog_table() in (ROOT / "docs" / "scorers.md").read_text("utf-8"), catalog_table()
