"""Lets the data choose the penalty's strength. The solvers know nothing of it."""

from skevalopt.linear_model._tuning._choice import Choice, choose_penalty
from skevalopt.linear_model._tuning._leave_one_out import left_out_outputs
from skevalopt.linear_model._tuning._skipping import is_tall
from skevalopt.linear_model._tuning._walk import NEGLIGIBLE
