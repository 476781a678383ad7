"""Plots and the HTML report of a finished job.

Kernels are imported where they are used, since a plot that needs none should not wait for Numba.
"""
