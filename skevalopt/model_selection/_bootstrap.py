"""Bootstrap estimates of how well an estimator will score on new data."""

import math
import warnings
from collections.abc import Iterable, Mapping
from copy import copy
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.exceptions import FitFailedWarning, UndefinedMetricWarning

from skevalopt._base.arrays import Floats
from skevalopt._base.checks import InvalidOptionError, check_integer
from skevalopt._base.randomness import RandomState, draw_seed
from skevalopt._base.tables import Tabular, format_table
from skevalopt._base.warn import warn
from skevalopt.model_selection._no_information import no_information_score
from skevalopt.model_selection._refitting import Refit, Refitter, seeded
from skevalopt.model_selection._replay import Replay, own_weights
from skevalopt.model_selection._rows import Rows, Split, as_data, as_splits, group_numbers
from skevalopt.model_selection._scorers import by_name, route_to_scorers, score_entry
from skevalopt.model_selection._splitters import (
    BootstrapSplit,
    GroupBootstrapSplit,
    LazySplit,
    _Bootstrap,
)
from skevalopt.scoring import is_row_mean, needs_groups, parts_of, reads_only_predictions

IN_BAG = 0.632
OUT_OF_BAG = 0.368


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class BootstrapValidation(Tabular):
    """The estimates of :func:`bootstrap_validate`, all in the scorer's sign.

    Attributes
    ----------
    apparent : float
        The score of the fit to all rows, on those rows. Too good.
    oob : float
        The out-of-bag score. For a metric that is a mean over rows, each row's mean out-of-bag
        score, averaged over the rows; else the mean of `oob_scores`. Somewhat too bad.
    point632, point632plus : float
        Efron's blend of the two, and Efron and Tibshirani's, which allows for overfitting.
    optimism_corrected : float
        Harrell's estimate: `apparent` less the mean gap between a replicate's scores on its own
        sample and on all rows.
    no_information : float
        The score over all pairings of a target with a prediction, which .632+ uses.
    oob_scores : ndarray of shape (n_splits,)
        Each replicate's out-of-bag score; NaN where it failed or was undefined.
    n_failed, n_undefined : int
        The replicates left out because the fit raised an error, or because a score was undefined.
    """

    apparent: float
    oob: float
    point632: float
    point632plus: float
    optimism_corrected: float
    no_information: float
    oob_scores: Floats
    n_failed: int
    n_undefined: int

    def to_dicts(self) -> list[dict[str, Any]]:
        """Return one dict an estimate."""
        names = ["apparent", "oob", "point632", "point632plus", "optimism_corrected"]
        return [{"estimate": name, "score": getattr(self, name)} for name in names]

    def __repr__(self) -> str:
        return (
            f"Bootstrap validation, {len(self.oob_scores)} replicates ({self.n_failed} failed, "
            f"{self.n_undefined} undefined)\n{format_table(self.to_dicts())}"
        )


def bootstrap_validate(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    scoring: Any = None,
    cv: Any = 200,
    groups: Any = None,
    params: Mapping[str, Any] | None = None,
    n_jobs: int | None = None,
    random_state: RandomState = None,
    verbose: int = 0,
) -> Any:
    """Estimate an estimator's score on new data in five ways, from one set of bootstrap fits.

    If the estimator is a search or has another inner ``cv``, the copies of a row stay in one inner
    fold; a warning says where that cannot be arranged. Replicates that fail are left out, counted
    and reported in a warning.

    Parameters
    ----------
    estimator : estimator
        Any scikit-learn estimator or pipeline. It is cloned, not fitted.
    X : array-like, DataFrame or sparse matrix of shape (n_samples, n_features)
        The features. The estimator gets them in this container.
    y : array-like of shape (n_samples,) or (n_samples, n_outputs)
        The targets.
    scoring : str, callable, list or dict, optional
        One scorer or several, as in ``cross_validate``. By default the estimator's ``score``.
    cv : int, splitter or iterable of (train, test)
        A number gives that many splits of :class:`BootstrapSplit` or, with `groups`, of
        :class:`GroupBootstrapSplit`.
    groups : array-like of shape (n_samples,), optional
        Clusters of dependent rows, for `cv`, and for inner splitters and scorers that ask for them.
    params : dict, optional
        Arguments for ``fit``; those with one value a row are resampled with the rows. Under
        metadata routing, scorers get those that they request, such as ``sample_weight``.
    n_jobs : int, optional
        Parallel fits, through joblib. The result does not depend on it.
    random_state : int, Generator, RandomState or None
        Seeds the splits, and any part of the estimator whose own ``random_state`` is None.
    verbose : int
        Show a progress bar.

    Returns
    -------
    BootstrapValidation or dict
        A dict of results by name when there are several scorers.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> from skevalopt.model_selection import bootstrap_validate
    >>> X, y = load_iris(return_X_y=True)
    >>> result = bootstrap_validate(DecisionTreeClassifier(), X, y, cv=20, random_state=0)
    >>> result.oob < result.point632plus < result.apparent
    True
    """
    X, y = as_data(X, y)
    parts = by_name(parts_of(scoring) or scoring)
    several, given = parts is not None, parts or {"": scoring}
    scorers, metadata, for_fit = route_to_scorers(estimator, given, params or {}, groups)
    for name, own in metadata.items():
        if needs_groups(scorers[name]) and "groups" in own:
            own["groups"] = group_numbers(own["groups"], len(y))
    seed = draw_seed(random_state)
    refitter = Refitter(estimator, X, y, seed=seed, groups=groups, params=for_fit)
    splits = _lazy_splits(cv, X, y, groups, seed)
    n_splits, has_row_means = len(splits), any(map(is_row_mean, scorers.values()))
    row_weights = _row_weights(splits if has_row_means else [], refitter.n_rows)
    refitter.warn_of_leaks()

    model = refitter.fit(None, 0)
    if not several and not reads_only_predictions(scorer := scorers[""]):
        scores = scorer(model, X, y, **metadata[""])
        if several := isinstance(scores, Mapping):
            scorers = {name: partial(score_entry, scorer, name) for name in scores}
            metadata = dict.fromkeys(scores, metadata[""])
    replay, everything = Replay(model, X, y, X), np.arange(refitter.n_rows)
    targets, n_classes = np.asarray(y), len(getattr(model, "classes_", ()))
    apparent, chance = {}, {}
    for name, scorer in scorers.items():
        apparent[name] = replay.score_rows(scorer, everything, metadata[name])
        chance[name] = no_information_score(replay, scorer, metadata[name], targets, n_classes)

    task, jobs = partial(_replicate, y, scorers, metadata, row_weights), enumerate(splits, start=1)
    fits = refitter.map_fits(task, jobs, X, total=n_splits, n_jobs=n_jobs, verbose=verbose)
    replicates = list(fits)
    n_failed = _report_failures([each for each in replicates if isinstance(each, str)], n_splits)

    results = {}
    for name in scorers:
        outcomes = [each if isinstance(each, str) else each[name] for each in replicates]
        _report_undefined(name, [each[name] for each in replicates if isinstance(each, dict)])
        results[name] = _summarise(outcomes, apparent[name], chance[name], n_failed)
    return results if several else results[""]


def _lazy_splits(cv: Any, X: Any, y: Any, groups: Any, seed: int) -> list[LazySplit]:
    """Return a function for each split, which gives it on every call. Ours are not stored."""
    if isinstance(cv, Integral):
        kind = BootstrapSplit if groups is None else GroupBootstrapSplit
        cv = kind(check_integer(cv, "cv", low=1))
    if getattr(type(cv), "split", None) is _Bootstrap.split:
        return list(seeded(cv, seed)._lazy_splits(X, y, groups))
    if hasattr(cv, "get_n_splits"):
        cv = seeded(cv, seed % 2**32).split(X, y, groups)
    if isinstance(cv, str) or not isinstance(cv, Iterable):
        raise InvalidOptionError(
            f"cv must be a number of replicates, a splitter or (train, test) pairs, got {cv!r}."
        )
    pairs = as_splits(cv, len(y))
    _check_resamples(pairs, len(y))
    return [partial(copy, pair) for pair in pairs]


def _check_resamples(splits: list[Split], n_rows: int) -> None:
    if not splits:
        raise ValueError("cv gave no splits; if it is a generator, it may have been used up.")
    resampled = False
    for number, (train, test) in enumerate(splits):
        times_drawn = np.bincount(train, minlength=n_rows)
        if not len(test) or times_drawn[test].any():
            raise ValueError(
                f"Split {number} of cv has no test rows, or tests on rows that it trains on; "
                "test on the rows that were not drawn."
            )
        resampled = resampled or times_drawn.max() > 1
    if not resampled:
        warn(
            "cv never draws a row twice, so it is not a bootstrap and the .632 and optimism "
            "estimates do not hold. Use cross_validate, or pass a bootstrap splitter."
        )


def _row_weights(splits: list[LazySplit], n_rows: int) -> Floats:
    """Weight each row by one over the number of times that it is tested."""
    times_tested = np.zeros(n_rows)
    for make in splits:
        times_tested[make()[1]] += 1
    return 1 / np.maximum(times_tested, 1)


# A replicate's out-of-bag score, its term and weight in the overall one, and its optimism; or why
# it has none.
Outcome = tuple[float, float, float, float] | str


def _replicate(
    y: Any,
    scorers: Mapping[str, Any],
    metadata: Mapping[str, Mapping[str, Any]],
    row_weights: Floats,
    fit: Refit,
) -> dict[str, Outcome] | str:
    if isinstance(fit.model, Exception):
        return f"{type(fit.model).__name__}: {fit.model}"
    replay = Replay(fit.model, fit.inputs, y, fit.reading)
    outcomes: dict[str, Outcome] = {}
    for name, scorer in scorers.items():
        try:
            scores = _score_replicate(replay, scorer, metadata[name], row_weights, *fit.split)
            outcomes[name] = scores if np.isfinite(scores).all() else "the score is not finite"
        except Exception as error:
            outcomes[name] = f"{type(error).__name__}: {error}"
    return outcomes


def _score_replicate(
    replay: Replay,
    scorer: Any,
    metadata: Mapping[str, Any],
    row_weights: Floats,
    train: Rows,
    test: Rows,
) -> tuple[float, float, float, float]:
    everything = np.arange(len(row_weights))
    score_on = partial(replay.score_rows, scorer, metadata=metadata)
    optimism = score_on(train) - score_on(everything)
    if not is_row_mean(scorer):
        score = score_on(test)
        return score, score, 1.0, optimism
    # Rows of weight zero let log loss see every class, though the test rows may lack one.
    tested = np.zeros(len(row_weights))
    tested[test] = 1
    weights = tested * row_weights
    score, term = (score_on(everything, weights=w) for w in (tested, weights))
    return score, term, float(np.sum(weights * own_weights(metadata))), optimism


def _report_failures(errors: list[str], n_splits: int) -> int:
    if len(errors) == n_splits:
        raise ValueError(f"All {n_splits} bootstrap fits failed. The first error: {errors[0]}")
    if errors:
        warnings.warn(
            f"{len(errors)} of {n_splits} bootstrap fits failed and are left out of the estimates. "
            f"The first error: {errors[0]}",
            FitFailedWarning,
            stacklevel=3,
        )
    return len(errors)


def _report_undefined(name: str, outcomes: list[Outcome]) -> None:
    if causes := [outcome for outcome in outcomes if isinstance(outcome, str)]:
        warnings.warn(
            f"{name or 'The score'} is undefined in {len(causes)} of {len(outcomes)} replicates, "
            f"which are left out of the estimates. The first cause: {causes[0]}. If a class is "
            "rare, pass cv=StratifiedBootstrapSplit().",
            UndefinedMetricWarning,
            stacklevel=3,
        )


def _summarise(
    outcomes: list[Outcome], apparent: float, chance: float, n_failed: int
) -> BootstrapValidation:
    table = np.array([(math.nan,) * 4 if isinstance(each, str) else each for each in outcomes])
    _, terms, weights, optimisms = table[~np.isnan(table[:, 0])].T
    oob = float(np.average(terms, weights=weights)) if len(terms) else math.nan
    point632 = OUT_OF_BAG * apparent + IN_BAG * oob
    drop = apparent - float(np.maximum(oob, chance))
    overfitting = drop / (apparent - chance) if drop > 0 else 0.0
    penalty = drop * OUT_OF_BAG * IN_BAG * overfitting / (1 - OUT_OF_BAG * overfitting)
    return BootstrapValidation(
        apparent=apparent,
        oob=oob,
        point632=point632,
        point632plus=point632 - penalty,
        optimism_corrected=apparent - float(optimisms.mean()) if len(terms) else math.nan,
        no_information=chance,
        oob_scores=table[:, 0].copy(),
        n_failed=n_failed,
        n_undefined=len(outcomes) - len(terms) - n_failed,
    )
