"""How often gates are wrong, by seeded simulation. Run it with the number of runs a case."""

import sys
import warnings
from typing import Any

import numpy as np
from scipy.special import expit, ndtri

from skevalopt.offline import Gate, Verdict, evaluate

MODELS = {"label": "y", "scores": ["old", "new"], "baseline": "old"}


def shift_for(auc: Any) -> Any:
    """Return the gap between two normal classes of unit spread that gives this AUC."""
    return np.sqrt(2) * ndtri(auc)


def make_log(rng: np.random.Generator, sizes: Any, new_auc: Any = 0.8) -> dict[str, Any]:
    """The old model has an AUC of 0.8. The two models' errors correlate at 0.5."""
    segment = np.repeat(np.arange(len(sizes)), sizes)
    y = rng.random(len(segment)) < 0.3
    shared, *own = rng.normal(size=(3, len(y))) / np.sqrt(2)
    shifts = shift_for(0.8), shift_for(np.broadcast_to(new_auc, len(sizes)))[segment]
    old, new = (expit(shared + x + gap * y - 1.4) for x, gap in zip(own, shifts, strict=True))
    return {"y": y, "old": old, "new": new, "segment": segment}


def verdicts(n_runs: int, gates: list[Gate], *shape: Any) -> list[list[Verdict]]:
    """Return the verdicts by run and gate."""
    rng, found = np.random.default_rng(0), []
    by = "segment" if gates[0].segments else None
    metrics = [gate.metric for gate in gates]
    for _ in range(n_runs):
        report = evaluate(make_log(rng, *shape), **MODELS, by=by, metrics=metrics)
        found.append([report.check(gate) for gate in gates])
    return found


def share(found: list[list[Verdict]], status: str) -> Any:
    return np.mean([[verdict.status == status for verdict in run] for run in found], axis=0)


def equal_models_failing(n_runs: int) -> dict[str, float]:
    """Of 200 segments, two thirds have fewer than 50 rows."""
    gates = [Gate(x, no_worse_by=0, segments=True) for x in ("roc_auc", "log_loss", "f1")]
    gates += [Gate("roc_auc", **{x: 0.8}, segments=True) for x in ("at_least", "at_most")]
    sizes = (3000 / np.arange(1, 201)).astype(int) - 12
    return dict(zip(map(str, gates), share(verdicts(n_runs, gates, sizes), "fail"), strict=True))


def marginal_model_passing(n_runs: int, n_rows: int) -> dict[str, float]:
    gates = [Gate("roc_auc", no_worse_by=0.02), Gate("roc_auc", at_least=0.78)]
    found = verdicts(n_runs, gates, [n_rows], 0.78)
    return dict(zip(map(str, gates), share(found, "pass"), strict=True))


def planted_drop_found(n_runs: int) -> dict[str, float]:
    gate = Gate("roc_auc", no_worse_by=0.02, segments=True)
    found = verdicts(n_runs, [gate], [5000] * 50, [0.7] + [0.8] * 49)
    named = [[row["segment"] for row in verdict.to_dicts()[1:]] for (verdict,) in found]
    return {str(gate): np.mean([segments == [{"segment": "0"}] for segments in named])}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    n_runs = int(sys.argv[1]) if sys.argv[1:] else 1000
    for case, shares in {
        "Equal models fail, 200 segments": equal_models_failing(n_runs),
        "At the margin passes, 300 rows": marginal_model_passing(n_runs, 300),
        "At the margin passes, 20,000 rows": marginal_model_passing(n_runs, 20_000),
        "A drop of 0.1 is found, alone": planted_drop_found(n_runs // 5),
    }.items():
        for gate, value in shares.items():
            print(f"| {case} | {gate} | {value:.1%} |")
