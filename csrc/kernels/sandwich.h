/* Joins bread and meat. */
#ifndef HR_SANDWICH_H
#define HR_SANDWICH_H

#include "solve.h"

/* A function depends on the rows of leverage one if they carry this share of its variance. */
#define BLIND_SHARE 1e-13
/* A variance this small beside its terms has cancelled to rounding error. */
#define CANCELLED 1e-14

/* product = A x for symmetric A; returns x'Ax. */
static double quadratic_form(const double *a, const double *x, ptrdiff_t k,
                             double *restrict product) {
    memset(product, 0, sizeof(double) * k);
    for (ptrdiff_t j = 0; j < k; j++)
        for (ptrdiff_t i = 0; x[j] != 0 && i < k; i++) product[i] += a[j * k + i] * x[j];
    return dot(product, x, k);
}

/* Rows are scaled to unit size first, so a standard error is right even if its square would
 * overflow. `noise` is the rounding error in one residual. */
static void sandwich(int q, int k, const double *loadings, const double *meat, const double *blind,
                     double noise, double *se, double *vcov, double *work) {
    double *size = work, *product = size + q, *units = product + k;
    for (ptrdiff_t i = 0; i < q; i++) {
        double *unit = units + i * k, terms = 0;
        size[i] = largest_magnitude(loadings + i * k, k);
        for (ptrdiff_t j = 0; j < k; j++) {
            unit[j] = loadings[i * k + j] / size[i];
            terms += unit[j] * unit[j] * meat[j * k + j];
        }
        double length = sum_squares(unit, k);
        int known = size[i] > 0 &&
                    !(blind && quadratic_form(blind, unit, k, product) > BLIND_SHARE * length);
        double variance = quadratic_form(meat, unit, k, product);
        known = known && variance > CANCELLED * terms && variance > noise * noise * length;
        if (!known) size[i] = NAN;
        se[i] = size[i] * sqrt(variance);
        for (ptrdiff_t j = 0; vcov && j <= i; j++)
            vcov[i * q + j] = vcov[j * q + i] = dot(product, units + j * k, k) * size[i] * size[j];
    }
}

#endif
