"""The solvers: least squares, absorbed factors and quantiles."""
