"""Draw the chart of the README from some rows of the performance page."""

import re
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).parents[1] / "docs"
ROW = re.compile(r"^\| ([^|]+) \| [^|]+ \| ([^|]+) \| [^|]+ \| ([\d.]+)×", re.M)
# Each label, and how its work begins on the page. Of several rows, the lowest ratio is drawn.
SHOWN = {
    "ROC AUC, 1e7 rows": "AUC$",
    "Weighted AUC, 1e7 rows": "weighted AUC",
    "Macro F1, 1e7 rows": "macro F1",
    "Log loss, 1e7 rows": "log loss",
    "NDCG@10, 1e7 rows": "NDCG@10",
    "1,000 bootstraps of AUC": "1,000 bootstrap",
    "Report on a log, with intervals": "report with 95%",
    "Search over 12 penalties": "12 penalties",
    "Search over the size of an ensemble": "8 sizes",
    "Search over a text pipeline": "TF-IDF",
    "Logistic fit, correlated table": "Log loss, 200,000 × 100, correlated",
    "Logistic fit, sparse clicks": "Log loss, clicks",
    "Logistic fit, short texts": "Log loss, TF-IDF",
    "Lasso path over five folds": "Lasso path",
    "Ridge, tall table": "Ridge, 200,000",
    "Ridge, wide table": "Ridge, 500",
}


def main() -> None:
    """Write docs/images/performance.png."""
    rows = ROW.findall((DOCS / "performance.md").read_text("utf-8"))
    lowest = [
        min((row for row in rows if re.match(work, row[0])), key=lambda row: float(row[2]))
        for work in SHOWN.values()
    ]
    _, peers, ratios = zip(*lowest, strict=True)
    labels = list(SHOWN)
    figure, ax = plt.subplots(figsize=(9, 1 + 0.3 * len(labels)), layout="constrained")
    # Bars start at 1, so that a peer's win points to the left.
    widths = [float(ratio) - 1 for ratio in ratios]
    ax.barh(labels, widths, left=1, color="#56B4E9")
    for row, (peer, ratio) in enumerate(zip(peers, ratios, strict=True)):
        right = 1.1 * max(float(ratio), 1)
        ax.text(right, row, f"{ratio}× {peer.partition(',')[0]}", va="center", fontsize=9)
    ax.set(xscale="log", xlim=(0.7, 6000), ylim=(len(labels) - 0.4, -0.6))
    ax.set_xlabel("Times as fast as the peer")
    ax.xaxis.set_major_formatter("{x:,g}")
    figure.savefig(DOCS / "images" / "performance.png", dpi=100)


if __name__ == "__main__":
    main()
