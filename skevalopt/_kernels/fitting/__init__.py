"""Kernels of the linear models and their update rules."""

from skevalopt._kernels import loader

__getattr__ = loader(__name__)
