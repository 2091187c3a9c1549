"""Scoring one fit on many selections of the rows."""

from typing import Any, NamedTuple

import numpy as np

from skevalopt._base.arrays import Floats
from skevalopt.model_selection._fit_score import Predictor, call_scorer
from skevalopt.model_selection._rows import Rows, group_numbers, take, take_params
from skevalopt.scoring import needs_groups, scores_by_row


class RowScorer(NamedTuple):
    scorer: Any
    metadata: dict[str, Any]  # for all rows, with any groups numbered
    y: Any
    entry: str | None = None  # of a scorer that gives a dict

    @classmethod
    def of(cls, scorer: Any, metadata: dict[str, Any], y: Any) -> "RowScorer":
        if needs_groups(scorer) and "groups" in metadata:
            metadata = metadata | {"groups": group_numbers(metadata["groups"], len(y))}
        return cls(scorer, metadata, y)

    @property
    def weights(self) -> Floats:
        """The rows' weights, or a single 1."""
        weights = self.metadata.get("sample_weight")
        return np.asarray(1.0 if weights is None else weights, np.float64)

    def by_row(self, predictor: Predictor) -> Floats | None:
        """Return each row's own score, if the score is their weighted mean."""
        is_plain = self.metadata.keys() <= {"sample_weight"}
        return scores_by_row(self.scorer, predictor, None, self.y) if is_plain else None

    def score(
        self, predictor: Predictor, rows: Rows | None, targets: Any = None, weights: Any = None
    ) -> Any:
        """Score the predictions for `rows`, or for all, against their own targets or `targets`'.

        The metadata goes with the targets, and `weights` multiply its ``sample_weight``.
        """
        y, options, own = self.y, dict(self.metadata), rows if targets is None else targets
        if own is not None:
            y, options = take(y, own), take_params(options, own, len(y))
            if "groups" in options and needs_groups(self.scorer):
                options["groups"] = _groups_of_copies(self.metadata["groups"], own)
        if weights is not None:
            options["sample_weight"] = weights * self._replace(metadata=options).weights
        score = call_scorer(self.scorer, predictor, rows, y, options)
        return score if self.entry is None else score[self.entry]


def _groups_of_copies(groups: Rows, rows: Rows) -> Rows:
    """Return the numbered groups of drawn rows. A group that was drawn whole twice becomes two."""
    draws = np.bincount(rows, minlength=len(groups))
    usual = np.zeros(groups.max() + 1, np.intp)
    usual[groups] = draws
    if (usual[groups] != draws).any():
        return groups[rows]
    order, copies = np.argsort(rows, kind="stable"), np.empty(len(rows), np.intp)
    copies[order] = np.arange(len(rows)) - np.repeat(np.cumsum(draws) - draws, draws)
    return groups[rows] + copies * len(usual)
