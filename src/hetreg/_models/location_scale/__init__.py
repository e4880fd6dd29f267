"""A model of the mean and one of the spread, fitted together."""
