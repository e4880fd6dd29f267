"""Bread times meat: covariances, Wald tests and intervals."""
