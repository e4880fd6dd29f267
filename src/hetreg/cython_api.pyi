"""Declared for Cython alone, in cython_api.pxd."""
