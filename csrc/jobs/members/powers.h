/* Roots of symmetric matrices, with one in each lane, by Jacobi's rotations. */
#ifndef HR_LANE_POWERS_H
#define HR_LANE_POWERS_H

#include "algebra.h"

enum { MOST_SWEEPS = 30 };
/* working.py drops an eigenvalue below 1e-10 of the largest. These bracket that. */
#define SURELY_NEGLIGIBLE 3e-11
#define SURELY_POSITIVE 3e-10

INLINE void rotate(vec *x, vec *y, ptrdiff_t stride, int k, vec cosine, vec sine) {
    for (ptrdiff_t i = 0; i < k * stride; i += stride) {
        const vec a = x[i], b = y[i];
        x[i] = cosine * a - sine * b;
        y[i] = sine * a + cosine * b;
    }
}

/* Leaves the eigenvalues on the diagonal of `a`, and their vectors in the rows of `vectors`. */
static void diagonalise(vec *a, int k, vec *vectors) {
    const vec negligible = 1e-3 * DBL_EPSILON * trace(a, k);
    for (int i = 0; i < k * k; i++) vectors[i] = splat(i % (k + 1) == 0);
    for (int sweep = 0, has_rotated = 1; has_rotated && sweep < MOST_SWEEPS; sweep++) {
        has_rotated = 0;
        for (int i = 0; i < k; i++)
            for (int j = i + 1; j < k; j++) {
                const mask matters = (mask)(vabs(a[i * k + j]) > negligible);
                if (!any(matters)) continue;
                const vec half = (a[j * k + j] - a[i * k + i]) / (2 * a[i * k + j]);
                const vec length = vsqrt(1 + half * half);
                const vec tangent =
                    keep(matters, 1 / (half + choose((mask)(half < 0), -length, length)));
                const vec cosine = 1 / vsqrt(1 + tangent * tangent), sine = tangent * cosine;
                rotate(a + i * k, a + j * k, 1, k, cosine, sine);
                rotate(a + i, a + j, k, k, cosine, sine);
                rotate(vectors + i * k, vectors + j * k, 1, k, cosine, sine);
                a[i * k + j] = a[j * k + i] = splat(0);
                has_rotated = 1;
            }
    }
}

/* Replaces a matrix by the root of its positive part, or by that root's pseudoinverse. Returns
 * where it is clear which eigenvalues count. `work` holds k * k + k. */
static mask take_root(vec *a, int k, int inverted, vec *work) {
    vec *vectors = work, *roots = work + k * k, largest = {0};
    mask clear = (mask){0} - 1;
    diagonalise(a, k, vectors);
    for (int i = 0; i < k; i++) largest = vmax(largest, a[i * k + i]);
    for (int i = 0; i < k; i++) {
        const vec value = a[i * k + i];
        const mask counts = (mask)(value > SURELY_POSITIVE * largest);
        clear &= counts | (mask)(value < SURELY_NEGLIGIBLE * largest);
        roots[i] = keep(counts, inverted ? 1 / vsqrt(value) : vsqrt(value));
    }
    set_all(a, k * k, splat(0));
    for (int e = 0; e < k; e++)
        for (int i = 0; i < k; i++)
            for (int j = 0; j < k; j++)
                a[i * k + j] += roots[e] * vectors[e * k + i] * vectors[e * k + j];
    return clear;
}

#endif
