"""Passes over rows, and the sources that run them."""
