"""L-BFGS on the whole table, for one problem or many."""

from skevalopt.linear_model._solvers._lbfgs._batch import Lbfgs, can_gain, minimise
