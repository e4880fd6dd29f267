"""Least squares on rows that are seen once."""
