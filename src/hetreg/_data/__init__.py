"""Arrays, frames and formulas, turned into columns that the kernels read."""
