"""Hand-written NumPy: normal equations and no checks. It is faster than any library we timed."""

import numpy as np


def wls_hc3(X, y, w):
    """Coefficients and HC3 errors, of one fit or of a stack of them."""
    root = np.sqrt(w)[..., None]
    A, b = X * root, y[..., None] * root
    inverse = np.linalg.inv(A.mT @ A)
    coef = inverse @ (A.mT @ b)
    leverage_gap = 1 - np.einsum("...j,...j", A @ inverse, A)
    A *= (b - A @ coef) / leverage_gap[..., None]
    return coef[..., 0], np.sqrt(np.linalg.diagonal(inverse @ (A.mT @ A) @ inverse))


def streamed_hc3(chunks):
    """The same in two passes, given a function that returns chunks (X, y, w)."""
    gram = moments = meat = 0
    for X, y, w in chunks():
        weighted = X.T * w
        gram, moments = gram + weighted @ X, moments + weighted @ y
    inverse = np.linalg.inv(gram)
    coef = inverse @ moments
    for X, y, w in chunks():
        scores = X.T * (w * (y - X @ coef) / (1 - w * np.einsum("ij,ij->i", X @ inverse, X)))
        meat = meat + scores @ scores.T
    return coef, np.sqrt(np.diag(inverse @ meat @ inverse))


def many_responses_hc3(X, Y, w):
    """The same for many responses, with residuals in cache-sized blocks of one buffer."""
    scores = np.linalg.solve((X.T * w) @ X, X.T * w)
    shares = (scores / (1 - np.einsum("ij,ji->i", X, scores))) ** 2
    coef, variance, buffer = scores @ Y, 0, np.empty((128, Y.shape[1]))
    for start in range(0, len(X), len(buffer)):
        rows = slice(start, start + len(buffer))
        e = np.matmul(X[rows], coef, out=buffer[: len(X[rows])])
        e -= Y[rows]
        e *= e
        variance += shares[:, rows] @ e
    return coef.T, np.sqrt(variance).T


def responses_with_gaps_hc3(X, Y, w, block=256):
    """The same where NaN drops a cell, so that each response has its own cross products."""
    k = X.shape[1]
    products = np.einsum("ia,ib->iab", X, X).reshape(len(X), k * k)
    coef, se = np.empty((2, Y.shape[1], k))
    for start in range(0, Y.shape[1], block):
        part = slice(start, start + block)
        present = ~np.isnan(Y[:, part].T)
        weights, y = present * w, np.where(present, Y[:, part].T, 0)
        inverse = np.linalg.inv((weights @ products).reshape(-1, k, k))
        coef[part] = np.einsum("rab,rb->ra", inverse, (weights * y) @ X)
        leverage_gap = 1 - weights * (inverse.reshape(-1, k * k) @ products.T)
        scores = weights * (y - coef[part] @ X.T) / leverage_gap
        meat = ((scores * scores) @ products).reshape(-1, k, k)
        se[part] = np.sqrt(np.linalg.diagonal(inverse @ meat @ inverse))
    return coef, se


def sort_then_fit(frame, names, key, count):
    """Fit `count` groups of equal size, from a shuffled pandas frame."""
    order = np.argsort(frame[key].factorize(sort=True)[0]).reshape(count, -1)
    *x, y, w = (frame[name].to_numpy()[order] for name in (*names, "y", "w"))
    return wls_hc3(np.stack([np.ones_like(y), *x], axis=-1), y, w)


def bootstrap_equality(precision, dof, draws, rng):
    """Draws of the parametric bootstrap's Q, for a stack of precision matrices."""
    g, p, _ = precision.shape
    inverse, z = dof / rng.chisquare(dof, (draws, g)), rng.standard_normal((draws, g, p))
    roots = np.linalg.cholesky(precision).mT.reshape(-1, p)
    total = (z * inverse[..., None]).reshape(draws, -1) @ roots
    pooled = np.tensordot(inverse, precision, 1)
    explained = np.einsum("di,di->d", total, np.linalg.solve(pooled, total[..., None])[..., 0])
    return np.einsum("dg,dgi,dgi->d", inverse, z, z) - explained
