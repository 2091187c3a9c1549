"""Draw the performance page's chart from the ratios in its tables that have a target."""

import re
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).parents[1] / "docs"
ROW = re.compile(r"^\| ([^|]+) \| [^|]+ \| ([^|]+) \| [^|]+ \| ([\d.]+)× \| ([\d.]+)×", re.M)


def main() -> None:
    """Write docs/images/performance.png."""
    page = (DOCS / "performance.md").read_text("utf-8").partition("## Many segments")[0]
    works, peers, ratios, targets = zip(*ROW.findall(page), strict=True)
    labels = [f"{work} / {peer}" for work, peer in zip(works, peers, strict=True)]
    figure, ax = plt.subplots(figsize=(10, 1 + 0.25 * len(labels)), layout="constrained")
    bars = ax.barh(labels, [float(ratio) for ratio in ratios], color="#56B4E9", label="measured")
    ax.plot([float(target) for target in targets], labels, "k|", markersize=12, label="target")
    for bar, ratio, target in zip(bars, ratios, targets, strict=True):
        place = 1.08 * max(float(ratio), float(target)), bar.get_center()[1]
        ax.text(*place, f"{ratio}×", va="center", fontsize=9)
    ax.set(xscale="log", xlim=(0.2, 900), ylim=(len(labels) - 0.4, -0.6))
    ax.set_xlabel("Times faster than the peer")
    ax.xaxis.set_major_formatter("{x:g}")
    ax.tick_params(labelsize=9)
    ax.legend(loc="lower right")
    figure.savefig(DOCS / "images" / "performance.png", dpi=100)


if __name__ == "__main__":
    main()
