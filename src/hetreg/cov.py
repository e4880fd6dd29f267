"""Covariances for `cov=` that take arguments, and what one of your own is made of.

CONTRIBUTING.md has a whole example of the latter.
"""

from hetreg._inference.conley import Conley
from hetreg._inference.covariance import Covariance, Inputs
from hetreg._inference.driscoll_kraay import DriscollKraay
from hetreg._inference.newey_west import NeweyWest
from hetreg._inference.sandwich import Sandwich
from hetreg._inference.scores import Clusters, Scores

__all__ = [
    "Clusters",
    "Conley",
    "Covariance",
    "DriscollKraay",
    "Inputs",
    "NeweyWest",
    "Sandwich",
    "Scores",
]
