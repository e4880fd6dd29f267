"""Least squares with given weights or variances."""
