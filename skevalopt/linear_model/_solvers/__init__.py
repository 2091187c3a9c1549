"""The solvers. To add one, write its module and list it in ``_choice.SOLVERS``."""

from skevalopt.linear_model._solvers._choice import SOLVERS, choose_solver
from skevalopt.linear_model._solvers._cholesky import known_gram
from skevalopt.linear_model._solvers._gram import gram_matrix
from skevalopt.linear_model._solvers._newton import copied_columns, run_newton
from skevalopt.linear_model._solvers._solver import (
    Solution,
    Solver,
    Stop,
    first_params,
    objective_size,
)
from skevalopt.linear_model._solvers._spectrum import (
    SMALLEST_VALUE,
    Spectrum,
    even_coordinates,
    fits_spectrum,
    spectrum_solution,
)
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
