"""Kernels that sort, select, or read sorted rows."""

from skevalopt._kernels import loader

__getattr__ = loader(__name__)
