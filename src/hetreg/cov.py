"""What a covariance of your own is made of. CONTRIBUTING.md has a whole example."""

from hetreg._inference.covariance import Covariance, Inputs
from hetreg._inference.sandwich import Sandwich
from hetreg._inference.scores import Clusters, Scores

__all__ = ["Clusters", "Covariance", "Inputs", "Sandwich", "Scores"]
