"""Searches one part of a log for segments where a model is worse, and tests them on the other."""

from skevalopt.offline._explore._exploration import explore_log
