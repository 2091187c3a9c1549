"""Intervals beside rapidstats."""

from functools import partial

import rapidstats
from bench_metrics import N_ROWS, binary_data
from harness import assert_close, cost, print_cost_header, print_header, race

from skevalopt.metrics import roc_auc_score
from skevalopt.stats import ConfidenceInterval, confidence_interval


def same_interval(ours: ConfidenceInterval, theirs: tuple[float, float, float]) -> None:
    """Two bootstraps draw differently, so their ends agree to a share of the standard error."""
    assert abs(ours.low - theirs[0]) < 0.5 * ours.standard_error
    assert abs(ours.high - theirs[2]) < 0.5 * ours.standard_error


def main() -> None:
    """Print the table."""
    print_header("Intervals")
    y, s, _ = binary_data(100_000)
    race(
        "1,000 bootstrap replicates of AUC, 1e5 rows",
        lambda: confidence_interval(
            "roc_auc", y, s, method="percentile", n_resamples=1000, random_state=0
        ),
        {"rapidstats": (lambda: rapidstats.Bootstrap(1000, seed=0).roc_auc(y, s), 400)},
        check=same_interval,
    )
    labels, scores, _ = binary_data(N_ROWS)
    race(
        "AUC with its analytic interval, 1e7 rows",
        lambda: confidence_interval("roc_auc", labels, scores),
        {"rapidstats, no interval": (lambda: rapidstats.metrics.roc_auc(labels, scores), 1)},
        check=lambda ours, theirs: assert_close(ours.estimate, theirs),
    )
    few = y[:1000], s[:1000]
    print_cost_header()
    cost(
        "AUC with its analytic interval, 1,000 rows",
        partial(confidence_interval, "roc_auc", *few),
        "AUC",
        partial(roc_auc_score, *few),
        15,
        lambda ours: assert_close(ours.estimate, rapidstats.metrics.roc_auc(*few)),
    )


if __name__ == "__main__":
    main()
