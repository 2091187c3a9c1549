"""From estimators, or a fitted search, to a verdict."""

from collections.abc import Mapping, Sequence
from functools import partial
from inspect import isfunction
from itertools import islice
from numbers import Integral
from typing import Any

import numpy as np
from scipy.fft import dct
from sklearn.base import is_classifier
from sklearn.model_selection import GroupKFold, KFold, LeaveOneOut, StratifiedKFold, check_cv
from sklearn.utils.validation import check_is_fitted

from skevalopt._base.arrays import Array, Floats
from skevalopt._base.checks import (
    InvalidOptionError,
    check_confidence_level,
    check_integer,
    check_option,
)
from skevalopt._base.progress import with_progress
from skevalopt._base.randomness import RandomState, draw_seed, stream
from skevalopt._base.sklearn_private import parts_of
from skevalopt._base.warn import silenced, warn
from skevalopt.model_selection._cv_results import choose_metric, split_scores
from skevalopt.model_selection._design import Design, design_of
from skevalopt.model_selection._fit_score import (
    LONE,
    Candidate,
    Fit,
    Fitter,
    Resampling,
    Scoring,
    call_scorer,
    default_scoring,
    describe,
    run_fits,
    scoring_for,
    seeded,
)
from skevalopt.model_selection._ranking import (
    ModelComparison,
    paired_test_on,
    rank_models,
    repeat_caveats,
)
from skevalopt.model_selection._rows import (
    Split,
    as_data,
    as_splits,
    count_rows,
    take,
    take_params,
)
from skevalopt.model_selection._search import deal_blocks, pseudo_values
from skevalopt.model_selection._with_the_best import held_out_test
from skevalopt.scoring import name_of
from skevalopt.stats import ftest_5x2cv, ttest_5x2cv


def compare_estimators(
    estimators: Mapping[str, Any],
    X: Any,
    y: Any,
    *,
    scoring: Any = None,
    test: str = "corrected_t",
    cv: Any = None,
    groups: Any = None,
    sample_weight: Any = None,
    params: Mapping[str, Any] | None = None,
    confidence_level: float = 0.95,
    n_jobs: int | None = None,
    random_state: RandomState = None,
    verbose: int = 0,
) -> ModelComparison:
    """Score estimators on the same splits, rank them and test every pair.

    Parameters
    ----------
    estimators : dict of str to estimator
        Two or more, by name. They are cloned, not fitted.
    X, y : array-like, DataFrame or sparse matrix
        The data.
    scoring : str or callable, optional
        One scorer. By default the estimators' ``score``.
    test : {"corrected_t", "5x2cv_t", "5x2cv_f"}
        The test, as in :mod:`skevalopt.stats`. The 5x2cv tests make their own splits.
    cv : int, splitter or iterable of (train, test), optional
        For the corrected t-test. By default ten shuffled folds, stratified for classifiers; a
        number gives that many such folds. Repeated splits get a caveat. Splits that go forward
        in time, as :class:`TimeSplit`'s do, get Diebold and Mariano's test instead. Bootstrap and
        leave-one-out splits are refused.
    groups : array-like of shape (n_samples,), optional
        Clusters of dependent rows, which stay on one side of each split, or the times for
        :class:`TimeSplit`.
    sample_weight : array-like of shape (n_samples,), optional
        Weighs the rows in each model's last step, and in the scores.
    confidence_level : float
        The level of the intervals; the tests use one minus it.
    params, n_jobs, random_state, verbose
        As in :func:`bootstrap_validate`.

    Returns
    -------
    ModelComparison

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.dummy import DummyClassifier
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from skevalopt.model_selection import compare_estimators
    >>> models = {"guess": DummyClassifier(), "bayes": GaussianNB()}
    >>> compare_estimators(models, *load_iris(return_X_y=True), random_state=0).tied_with_best
    ('bayes',)
    """
    names = [str(name) for name in estimators] if isinstance(estimators, Mapping) else []
    if len(set(names)) < max(2, len(names)):
        raise InvalidOptionError(
            "estimators must be a dict of two or more models with distinct names, such as "
            "{'a': model_a, 'b': model_b}."
        )
    check_option(test, "test", ("corrected_t", "5x2cv_t", "5x2cv_f"))
    level, seed = check_confidence_level(confidence_level), draw_seed(random_state)
    X, y = as_data(X, y)
    models = list(estimators.values())
    if scoring is None and len(metrics := set(map(default_scoring, models)) - {None}) > 1:
        raise ValueError(f"The estimators' score methods differ ({metrics}); pass scoring.")
    splits = _shared_splits(test, cv, X, y, groups, any(map(is_classifier, models)), seed)
    usual_test = paired_test_on(design := design_of(splits), "cv", level)

    given = dict(params or {}) | ({} if sample_weight is None else {"sample_weight": sample_weight})
    if isinstance(scoring, (list, tuple, set, Mapping)):
        raise InvalidOptionError("scoring must be one scorer; pass the one to rank by.")
    scorings, for_fit = zip(
        *(scoring_for(x, [x], scoring, given, groups) for x in models), strict=True
    )
    drafts = [
        Candidate(at, models[at], {}, for_fit[at], name=repr(x)) for at, x in enumerate(names)
    ]
    reads_model, resampling = any(x.reads_model for x in scorings), Resampling(seed, y, groups)
    fitter = Fitter(partial(_score, scorings), len(y), (1,), reads_model, True, resampling)
    candidates = describe(drafts, len(y), is_resampled=True, reads_model=reads_model)
    fits = run_fits(fitter, candidates, dict(enumerate(splits)), (X, y, None), n_jobs)
    table = np.empty((len(names), len(splits)))
    for fit in with_progress(fits, total=table.size, label="Fitting", show=bool(verbose)):
        if not np.isfinite(fit.value):
            raise ValueError(
                f"The score of {names[fit.candidate]!r} is {fit.value} on split {fit.split}. If a "
                "test fold lacks a class, pass fewer folds as cv."
            )
        table[fit.candidate, fit.split] = fit.value
    tests: dict[str, Any] = {
        "corrected_t": usual_test,
        "5x2cv_t": partial(ttest_5x2cv, confidence_level=level),
        "5x2cv_f": partial(ftest_5x2cv, confidence_level=level),
    }
    return rank_models(
        names,
        table,
        lambda a, b: tests[test](table[a], table[b]),
        test_of_mean=usual_test,
        caveats=repeat_caveats(design) if test == "corrected_t" else (),
        scorer=scorings[0].scorers[LONE],
        confidence_level=level,
    )


def compare_candidates(
    fitted_search: Any,
    X: Any,
    y: Any,
    *,
    groups: Any = None,
    metric: str | None = None,
    confidence_level: float = 0.95,
) -> ModelComparison:
    """Test each candidate of a fitted search against the best, without fitting anything.

    The truly best candidate is among those tied with the best at the confidence level. Where the
    search kept its predictions, the test is on the held-out rows, and separates far more than the
    corrected t-test of the splits' scores that serves otherwise. Forward time splits get Diebold
    and Mariano's test. Bootstrap and leave-one-out splits are refused, as are halving searches.

    Parameters
    ----------
    fitted_search : GridSearchCV or RandomizedSearchCV
        This package's or scikit-learn's, after ``fit``.
    X, y, groups
        What it was fitted on. They give the sizes of a scikit-learn search's splits.
    metric : str, optional
        Which score, if the search had several. By default the one named by ``refit``.
    confidence_level : float
        The level of the intervals; the tests use one minus it.

    Returns
    -------
    ModelComparison
        Candidates whose fits failed come last, untested, with a warning. So do those that a race
        eliminated, without one.
    """
    level, metric = check_confidence_level(confidence_level), _metric_of(fitted_search, metric)
    if hasattr(fitted_search, "_design"):  # The splits may be random, or their generator used up.
        return _compare_candidates(fitted_search, metric, Design(*fitted_search._design), level)
    cv = check_cv(fitted_search.cv, y, classifier=is_classifier(fitted_search))
    splits = as_splits(cv.split(X, y, groups), count_rows(X, "X"))
    if len(splits) != fitted_search.n_splits_:
        raise ValueError(
            f"The search used {fitted_search.n_splits_} splits but its cv now gives {len(splits)}. "
            "Pass the data that it was fitted on, and give it a splitter or list, not a generator."
        )
    return _compare_candidates(fitted_search, metric, design_of(splits), level)


def candidate_scores(search: Any, metric: str | None) -> tuple[str, Floats, Array | None]:
    """Return a score's name, its table, and which candidates tie with the best if that is known."""
    metric = _metric_of(search, metric)
    scores, name = (
        split_scores(search.cv_results_, metric),
        name_of(_scorer_in_search(search, metric)),
    )
    if not np.isfinite(scores).all(axis=1).any():
        raise ValueError(
            "No candidate has a score on every split; search with error_score='raise'."
        )
    design = Design(*search._design) if hasattr(search, "_design") else _usual_design(search)
    if design is None or design.fault:
        return name, scores, None
    with silenced():
        rows = _compare_candidates(search, metric, design, 0.95).to_dicts()
    tied = {id(row["params"]) for row in rows if row["tied_with_best"]}
    return name, scores, np.array([id(params) in tied for params in search.cv_results_["params"]])


def _usual_design(search: Any) -> Design | None:
    """Return the design of scikit-learn's search, where it does not depend on the data."""
    kind = (
        "KFold"
        if search.cv is None or isinstance(search.cv, Integral)
        else type(search.cv).__name__
    )
    if kind in ("KFold", "StratifiedKFold", "GroupKFold", "StratifiedGroupKFold"):
        return Design(None, None, 1 / (search.n_splits_ - 1), search.n_splits_, False)
    if kind in ("TimeSeriesSplit", "TimeSplit") and search.n_splits_ > 1:
        return Design(None, np.arange(search.n_splits_), 0, search.n_splits_, False)
    return None


def _metric_of(search: Any, metric: str | None) -> str:
    check_is_fitted(search)
    results = getattr(search, "cv_results_", None)
    if not isinstance(results, Mapping) or "params" not in results or "iter" in results:
        raise InvalidOptionError(
            "The search must be a fitted GridSearchCV or RandomizedSearchCV, which scores all "
            f"candidates on the same splits; got {type(search).__name__}."
        )
    return choose_metric(results, metric, search.refit)


def _compare_candidates(search: Any, metric: str, design: Design, level: float) -> ModelComparison:
    test, results = paired_test_on(design, "The search's cv", level), search.cv_results_
    scores = split_scores(results, metric)
    # A race also drops candidates that fail, and those still count as failures.
    was_run = np.arange(scores.shape[1]) < np.reshape(
        results.get("n_splits", scores.shape[1]), (-1, 1)
    )
    has_failed = (was_run & ~np.isfinite(scores)).any(axis=1)
    if n_failed := np.count_nonzero(has_failed):
        message = f"{n_failed} of {len(scores)} candidates have a failed fit or undefined score"
        if n_failed == len(scores):
            raise ValueError(f"{message}; search again with error_score='raise' to see why.")
        warn(f"{message}; they are listed last and not tested.")
    by_block = _by_block(search, metric) if design.order is None else None
    return rank_models(
        _candidate_names(results["params"]),
        scores,
        (lambda a, b: test(scores[a], scores[b]))
        if by_block is None
        else held_out_test(scores, by_block, design.n_parts, level),
        test_of_mean=test,
        caveats=repeat_caveats(design) if by_block is None else (),
        # Without its first term, the mean, this is a rotation into independent draws.
        noise=dct(scores if by_block is None else by_block, norm="ortho")[:, 1:],
        scorer=_scorer_in_search(search, metric),
        confidence_level=level,
        params=results["params"],
        n_eliminated=int(np.count_nonzero(~was_run[:, -1] & ~has_failed)),
    )


def _by_block(search: Any, metric: str) -> Floats | None:
    """Return the candidates' pseudo-values, if the search has kept what they need."""
    try:
        kept = search._predictions("compare_candidates")
        blocks = deal_blocks(kept, [metric], stream(0))
        return pseudo_values(kept, metric, blocks) if blocks.max() > 0 else None
    except (AttributeError, ValueError):
        return None


def _scorer_in_search(search: Any, metric: Any) -> Any:
    scorer = search.scorer_
    if search.scoring is None:
        models = (
            Candidate(0, search.estimator, x, {}).build() for x in search.cv_results_["params"]
        )
        scorer = scoring_for(search.estimator, models, None, {}, None)[0].scorers[LONE]
    return (scorer if isinstance(scorer, Mapping) else parts_of(scorer) or {}).get(metric, scorer)


def _shared_splits(
    test: str, cv: Any, X: Any, y: Any, groups: Any, classifies: bool, seed: int
) -> list[Split]:
    if test != "corrected_t":
        if cv is not None:
            raise ValueError(f"test={test!r} makes its own five repeats of two folds; omit cv.")
        n_repeats, n_folds = 5, 2
    elif cv is None or isinstance(cv, Integral):
        n_repeats, n_folds = 1, 10 if cv is None else check_integer(cv, "cv", low=2)
    else:
        splits = seeded(check_cv(cv), seed % 2**32).split(X, y, groups)
        if isinstance(cv, LeaveOneOut):  # Two splits show the fault; all would fill the memory.
            splits = islice(splits, 2)
        return as_splits(splits, len(y))
    stratified = isinstance(check_cv(2, y, classifier=classifies), StratifiedKFold)
    kind = GroupKFold if groups is not None else StratifiedKFold if stratified else KFold
    return [
        split
        for state in stream(seed).integers(2**31, size=n_repeats).tolist()
        for split in kind(n_folds, shuffle=True, random_state=state).split(X, y, groups)
    ]


def _score(scorings: Sequence[Scoring], fit: Fit) -> float:
    scoring, test = scorings[fit.candidate], fit.split[1]
    metadata = take_params(scoring.metadata[LONE], test, len(fit.y))
    score = call_scorer(scoring.scorers[LONE], fit.predictors[0], None, take(fit.y, test), metadata)
    if isinstance(score, dict):
        raise InvalidOptionError("scoring gives several scores; pass the one to rank by.")
    return float(score)


def short_names(candidates: list[dict[str, Any]]) -> dict[str, str]:
    """Name a search's parameters, without the pipeline steps where those add nothing."""
    short = {key: key.rpartition("__")[2] for params in candidates for key in params}
    return short if len(set(short.values())) == len(short) else {key: key for key in short}


def setting_text(value: Any) -> str:
    """Write a parameter's value on one line."""
    if isfunction(value):
        return value.__name__
    return f"{value:.4g}" if isinstance(value, float) else " ".join(str(value).split())


def _candidate_names(candidates: list[dict[str, Any]]) -> list[str]:
    short = short_names(candidates)
    names = [
        ", ".join(f"{short[key]}={setting_text(x)}" for key, x in params.items()) or "defaults"
        for params in candidates
    ]
    if len(set(names)) < len(names):
        names = [f"{name} (#{index})" for index, name in enumerate(names)]
    return names
