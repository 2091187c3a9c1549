"""Sentences on what a report assumes, and on what it leaves out."""

from collections import Counter

import numpy as np

from skevalopt._base.arrays import Array
from skevalopt.offline._names import fold_name, list_names
from skevalopt.offline._plan import Plan
from skevalopt.offline._read import Survey
from skevalopt.offline._request import Request


def make_notes(request: Request, survey: Survey, plan: Plan, counts: Array) -> list[str]:
    """Return the notes. `counts` holds the driver's counts of groups, by scope and cell."""
    notes = []
    if request.pos_label is not None:
        notes.append(f"The positive class is {request.pos_label!r}.")
    if any(cell.source.threshold is not None for cell in plan.cells):
        notes.append(
            f"For metrics of classes, a score of {request.threshold:g} or more is positive."
        )
    if survey.not_probabilities and not request.metrics and request.query is None:
        names = list_names(list(survey.not_probabilities))
        notes.append(f"Scores outside 0 to 1 get no probability metrics: {names}.")
    if request.scores and (lowest := survey.extremes.get(request.label, [(0, "")])[0][0]) > 0:
        notes.append(
            f"Every row counts as relevant, as the lowest label is {lowest:g}; give the others "
            "0, or pass pos_label."
        )
    segments = [", ".join(map(str, segment)) for segment in survey.segments]
    for what, texts in ("classes", list(survey.classes)), ("segments", segments):
        folded = Counter(map(fold_name, texts))
        if alike := sorted(text for text in texts if folded[fold_name(text)] > 1):
            notes.append(f"These {what} look alike but count apart: {list_names(alike)}.")
    return notes + _list_notes(request, plan, counts)


def _list_notes(request: Request, plan: Plan, counts: Array) -> list[str]:
    notes, of_lists = [], ~np.isnan(counts[0, :, 0])
    titles = np.array([title for _, title in plan.names])
    if request.query is not None and not of_lists.any():
        notes.append(f"No metric here reads the lists in {request.query!r}; see grouped_ndcg.")
    if request.query is not None and request.groups is None and plan.inference.level:
        notes.append(f"The intervals of grouped metrics count each list of {request.query!r} once.")
        if not of_lists.all():
            notes[-1] += " For the other metrics to do so too, pass that column as groups."
    if not of_lists.any():
        return notes
    n_lists, _, n_split = counts[0, of_lists][0].astype(int)
    for n_left_out in np.unique(counts[0, of_lists, 1]).astype(int):
        if n_left_out:
            names = list_names(list(dict.fromkeys(titles[counts[0, :, 1] == n_left_out].tolist())))
            notes.append(
                f"{n_left_out:,} of {n_lists:,} lists have nothing relevant, or nothing to compare "
                f"it with, and are left out of {names}."
            )
    if counts[1:, of_lists.argmax(), 0].sum() > n_lists:
        notes.append(
            f"Some lists of {request.lists!r} straddle segments. Each segment measures such a list "
            "on its rows there."
        )
    if n_split and request.groups is not None:
        notes.append(
            f"{n_split:,} lists have rows in several clusters of {request.groups!r}. Each counts "
            "in one of them, so the intervals may be too narrow."
        )
    return notes
