"""Covariances over a model's scores, and the tests that use them."""
