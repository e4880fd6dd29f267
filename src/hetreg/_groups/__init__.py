"""Equality of regressions, and of means, across groups whose variances differ."""
