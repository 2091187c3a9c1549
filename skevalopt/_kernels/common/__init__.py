"""Declarations and headers that kernels of several folders share."""
