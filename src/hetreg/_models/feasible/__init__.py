"""Least squares with estimated variances."""
