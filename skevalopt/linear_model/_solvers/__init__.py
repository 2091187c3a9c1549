"""The solvers. To add one, write its module and list it in ``_choice.SOLVERS``."""

from skevalopt.linear_model._solvers._choice import SOLVERS, choose_solver
from skevalopt.linear_model._solvers._solver import Solution, Stop
from skevalopt.linear_model._solvers._stochastic import (
    ColumnStore,
    RuleMemory,
    StreamState,
    UndoLog,
    fit_chunk,
    fit_sparse_chunk,
    predicted_classes,
    state_after,
)
from skevalopt.linear_model._solvers._whole_fit import fit_whole, widened
