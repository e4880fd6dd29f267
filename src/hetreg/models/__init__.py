"""Estimators, and their frozen results."""
