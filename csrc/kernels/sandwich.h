/* Joins bread and meat. */
#ifndef HR_SANDWICH_H
#define HR_SANDWICH_H

#include "solve.h"

/* A function depends on the rows of leverage one if they carry this share of its variance. */
#define BLIND_SHARE 1e-13
/* A variance this small beside its terms has cancelled to rounding error. */
#define CANCELLED 1e-14

/* product = A x for symmetric A. */
static void multiply_vector(const double *a, const double *x, ptrdiff_t k,
                            double *restrict product) {
    ptrdiff_t first = 0; /* the bread's rows start with zeros */
    while (first < k - 1 && x[first] == 0) first++;
    for (ptrdiff_t i = 0; k < LANES && i < k; i++)
        product[i] = dot(a + i * k + first, x + first, k - first);
    for (ptrdiff_t next = 0; k >= LANES && next < k; next += LANES) {
        const ptrdiff_t i = MIN(next, k - LANES);
        vec sum = {0};
        for (ptrdiff_t j = first; j < k; j++) sum = vfma(load(a + j * k + i), splat(x[j]), sum);
        store(product + i, sum);
    }
}

/* The same for `count` vectors. A strip of a large matrix serves them all from the cache. */
static void multiply_vectors(const double *a, const double *x, ptrdiff_t count, ptrdiff_t k,
                             double *products) {
    if (k < STRIP || count < PANEL) {
        for (ptrdiff_t i = 0; i < count; i++) multiply_vector(a, x + i * k, k, products + i * k);
        return;
    }
    const tile_shape shape = {STRIP, k, NULL, NULL};
    ptrdiff_t first = k - 1;
    for (ptrdiff_t i = 0; i < count; i++)
        for (ptrdiff_t j = 0; j < first; j++)
            if (x[i * k + j] != 0) first = j;
    for (ptrdiff_t next = 0; next < k; next += STRIP) {
        const ptrdiff_t row = MIN(next, k - STRIP);
        for (ptrdiff_t i = 0; i < count; i++)
            memset(products + i * k + row, 0, sizeof(double) * STRIP);
        add_product(&shape, a + first * k + row, (int)(k - first), x + first, k, products + row,
                    (int)count);
    }
}

/* Rows are scaled to unit size first, so a standard error is right even if its square would
 * overflow. `noise` is the rounding error in one residual. */
static void sandwich(int q, int k, const double *loadings, const double *meat, const double *blind,
                     double noise, double *se, double *vcov, double *work) {
    double *size = work, *units = size + q, *products = units + (ptrdiff_t)q * k;
    for (ptrdiff_t first = 0; first < q; first += HR_SANDWICH_BLOCK) {
        const ptrdiff_t last = MIN(q, first + HR_SANDWICH_BLOCK);
        for (ptrdiff_t i = first; i < last; i++) {
            size[i] = largest_magnitude(loadings + i * k, k);
            const double scale = size[i] > 0 ? 1 / size[i] : 0;
            for (ptrdiff_t j = 0; j < k; j++) units[i * k + j] = loadings[i * k + j] * scale;
        }
        if (blind) multiply_vectors(blind, units + first * k, last - first, k, products);
        for (ptrdiff_t i = first; blind && i < last; i++) {
            const double *unit = units + i * k;
            if (dot(products + (i - first) * k, unit, k) > BLIND_SHARE * dot(unit, unit, k))
                size[i] = NAN;
        }
        multiply_vectors(meat, units + first * k, last - first, k, products);
        for (ptrdiff_t i = first; i < last; i++) {
            const double *unit = units + i * k, *product = products + (i - first) * k;
            double terms = 0, variance = dot(product, unit, k);
            for (ptrdiff_t j = 0; j < k; j++) terms += unit[j] * unit[j] * meat[j * k + j];
            if (!(variance > CANCELLED * terms && variance > noise * noise * dot(unit, unit, k)))
                size[i] = NAN;
            se[i] = size[i] * sqrt(variance);
            for (ptrdiff_t j = 0; vcov && j <= i; j++)
                vcov[i * q + j] = vcov[j * q + i] =
                    dot(product, units + j * k, k) * size[i] * size[j];
        }
    }
}

#endif
