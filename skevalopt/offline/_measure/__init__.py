"""Runs the driver on the whole of a log and on its segments."""

from skevalopt.offline._measure._scopes import measure_log
