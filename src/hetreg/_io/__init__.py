"""Readers of files and of other sources, and writers of result tables."""
