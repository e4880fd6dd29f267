"""Functions of a fit: tests of its assumptions, and what its rows say."""
