"""A folder for each family of estimators."""
