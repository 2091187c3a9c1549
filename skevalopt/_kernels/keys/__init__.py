"""Kernels that number, hash and deal out rows by a key."""

from skevalopt._kernels import loader

__getattr__ = loader(__name__)
