"""Fit simulated precincts, or a file of yours: quickstart.py [FILE "y ~ x" [--weights COLUMN]]."""

import sys

import hetreg as hr
from hetreg.cli import main

if len(sys.argv) > 1:
    sys.exit(main(["fit", *sys.argv[1:]]))

precincts = hr.datasets.simulated_precincts()
formula = "margin ~ pct_college + pct_senior"
print(hr.diagnose(hr.ols(formula, precincts)), end="\n\n")
print(hr.wls(formula, precincts, weights="votes"))
