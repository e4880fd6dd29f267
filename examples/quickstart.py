"""Fit simulated precincts, or a CSV file: quickstart.py [FILE "y ~ x" [WEIGHTS]]."""

import sys

import pandas as pd

import hetreg as hr

if len(sys.argv) > 1:
    path, formula, *weights = sys.argv[1:]
    data = pd.read_csv(path)
    print(hr.wls(formula, data, weights=weights[0]) if weights else hr.ols(formula, data))
else:
    precincts = hr.datasets.simulated_precincts()
    print(hr.wls("margin ~ pct_college + pct_senior", precincts, weights="votes"))
