"""Least squares on a power of the response."""
