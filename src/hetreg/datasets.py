"""Simulated data for examples. Nothing here describes a real place or person."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hetreg._base.options import lists_keywords, positive_integer


@lists_keywords
def simulated_precincts(
    n: int = 1500, *, counties: int = 15, seed: int | np.random.Generator = 0
) -> dict[str, NDArray[Any]]:
    """Simulate precincts whose margins are noisier where there are fewer votes.

    Parameters
    ----------
    n, counties : int
        How many precincts, and how many counties they lie in.
    seed : int or numpy.random.Generator

    Returns
    -------
    dict of ndarray
        county, longitude, latitude, votes, pct_college, pct_senior, income and margin.
        The mean margin is ``0.2 - 0.012 pct_college + 0.008 pct_senior``.
    """
    rng = np.random.default_rng(seed)
    n, counties = positive_integer("n", n), positive_integer("counties", counties)
    county = rng.integers(counties, size=n)
    place = rng.uniform(0, 5, (counties, 2))[county] + rng.normal(0, 0.3, (n, 2))
    college, senior = 100 * rng.beta(3, 6, n), 100 * rng.beta(4, 16, n)
    votes = np.ceil(np.exp(5.6 + 0.035 * college + rng.normal(0, 0.6, n)))
    spread = 3 * np.exp(rng.normal(0, 0.25, counties))[county] / np.sqrt(votes)
    return {
        "county": np.array([f"County {i + 1:02}" for i in range(counties)])[county],
        "longitude": place[:, 0],
        "latitude": place[:, 1],
        "votes": votes,
        "pct_college": college,
        "pct_senior": senior,
        "income": np.round(np.exp(3.5 + 0.015 * college + rng.normal(0, 0.25, n)), 1),
        "margin": 0.2 - 0.012 * college + 0.008 * senior + spread * rng.standard_normal(n),
    }


@lists_keywords
def simulated_engagement(
    n: int = 2000, *, seed: int | np.random.Generator = 0
) -> dict[str, NDArray[Any]]:
    """Simulate posts whose engagement, and its spread, grow with the number of followers.

    Parameters
    ----------
    n : int
    seed : int or numpy.random.Generator

    Returns
    -------
    dict of ndarray
        followers, in thousands; and engagement, which is normal with mean ``120 + 30 followers``
        and standard deviation ``8 + 5 followers``.
    """
    rng = np.random.default_rng(seed)
    followers = np.round(rng.gamma(1.5, 12, positive_integer("n", n)) + 0.5, 2)
    noise = (8 + 5 * followers) * rng.standard_normal(n)
    return {"followers": followers, "engagement": 120 + 30 * followers + noise}
