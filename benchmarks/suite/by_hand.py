"""Hand-written NumPy: normal equations and no checks. It is faster than any library we timed."""

import numpy as np


def wls_hc3(X, y, w):
    """Coefficients and HC3 errors, of one fit or of a stack of them."""
    root = np.sqrt(w)[..., None]
    A, b = X * root, y[..., None] * root
    inverse = np.linalg.inv(A.mT @ A)
    coef = inverse @ (A.mT @ b)
    room = 1 - np.einsum("...j,...j", A @ inverse, A)
    A *= (b - A @ coef) / room[..., None]
    return coef[..., 0], np.sqrt(np.linalg.diagonal(inverse @ (A.mT @ A) @ inverse))
