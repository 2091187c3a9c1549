"""Kernels that add rows up."""

from skevalopt._kernels import loader

__getattr__ = loader(__name__)
