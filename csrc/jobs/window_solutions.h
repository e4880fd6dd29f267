/* From the factors of LANES windows to their coefficients and covariances. */
#ifndef HR_WINDOW_SOLUTIONS_H
#define HR_WINDOW_SOLUTIONS_H

#include "window_factors.h"

/* Amplified errors, times the columns' offsets, stay this far from the rank decision of solve.h. */
#define MOST_AMPLIFIED_OFFSET 1e22
/* Between these shares of its squared norm, it is unclear whether X leaves any of a constant. */
#define CONSTANT_GONE 1e-28
#define CONSTANT_LEFT 1e-16

/* The model has k coefficients. Matrices are row-major, with k + 1 columns. */
typedef struct {
    int k, intercept;
    vec n, rank, sum_weights, rss, tss, residual_variance;
    vec condition, error; /* as in solve.h, the latter in units of DBL_EPSILON */
    mask has_constant;
    mask stands; /* no decision of solve.h is near, and there are enough digits */
    vec *shift;  /* [k + 1] */
    vec *basis;  /* upper: sqrt(w) ([x, y] - shift) -> [z, e] */
    vec *bread;  /* upper: vcov = bread meat bread'. Its last column holds the coefficients. */
    vec *meat;   /* the lower triangle */
    vec *coef, *se, *df;
    vec *squares, *norms; /* [k + 2] each: D, and the columns' squared norms */
    vec *uncentred;       /* scratch for a factor */
} lane_solutions;

/* The squared norm of what rows `first` to `last` of a factor hold of a column. */
INLINE vec column_square(int m, const vec *factor, int column, int first, int last) {
    vec sum = {0};
    for (int j = 0; j <= last; factor += m - j, j++) {
        const vec u = j == column ? splat(1) : factor[column - j];
        if (j >= first) sum = vfma(u * u, factor[0], sum);
    }
    return sum;
}

/* Turns a factor of the shifted [1, X, y] into one of [X, y, 1], for a model without intercept. */
static const vec *uncentre(int m, const vec *factor, const vec *shift, vec *x, lane_solutions *s) {
    const vec *from = factor + m;
    vec *to = s->uncentred;
    for (int width = m - 1; width >= 0; width--) {
        for (int c = 0; c < width; c++) *to++ = *from++;
        *to++ = splat(0);
    }
    for (int j = 1; j < m; j++) x[j - 1] = factor[j] + shift[j];
    x[m - 1] = splat(1);
    add_row(m, s->uncentred, x, factor[0]);

    const vec left = column_square(m, s->uncentred, m - 1, m - 2, m - 1) / factor[0];
    s->has_constant = (mask)(left < CONSTANT_GONE);
    s->stands &= s->has_constant | (mask)(left > CONSTANT_LEFT);
    s->tss = choose(s->has_constant, s->tss, column_square(m, s->uncentred, m - 2, 0, m - 2));
    return s->uncentred;
}

/* Sets `basis` to the inverse of the leading k + 1 columns of U. */
INLINE void invert_factor(int k, int m, const vec *row, lane_solutions *s) {
    vec *restrict basis = s->basis, *restrict norms = s->norms, *restrict squares = s->squares;
    for (int j = 0; j <= k; j++) norms[j] = splat(0);
    for (int i = 0; i < (k + 1) * (k + 1); i++) basis[i] = splat(0);
    for (int j = 0; j <= k; row += m - j, j++) {
        squares[j] = row[0];
        norms[j] += row[0];
        basis[j * (k + 1) + j] = splat(1);
        for (int c = j + 1; c <= k; c++) {
            const vec u = row[c - j];
            norms[c] = vfma(u * u, row[0], norms[c]);
            for (int i = 0; i <= j; i++)
                basis[i * (k + 1) + c] = vfma(-u, basis[i * (k + 1) + j], basis[i * (k + 1) + c]);
        }
    }
}

INLINE void solve_width(int k, int m, const vec *factor, lane_solutions *s) {
    invert_factor(k, m, factor, s);
    vec *restrict basis = s->basis, *restrict bread = s->bread;
    const vec *norms = s->norms, *squares = s->squares, *shift = s->shift;
    vec inflation = {0}, terms = {0}, offset = splat(1);
    mask stands = s->stands;
    s->rank = splat(k);
    for (int j = 0; j <= k; j++) {
        /* A predictor that is constant in the window is exactly zero once shifted, and drops out.
         */
        mask is_flat = {0};
        if (s->intercept && j < k) is_flat = (mask)(norms[j] == 0) & (mask)(basis[j] == 0);
        const vec level = shift[j] * shift[j] * s->sum_weights;
        offset = vmax(offset, keep(~is_flat, level / norms[j]));
        stands &=
            (is_flat | (mask)(squares[j] > LEAST_SQUARE)) & (mask)(norms[j] + level < MOST_SQUARE);
        if (j == k) break;
        const vec scale = keep(~is_flat, 1 / vsqrt(squares[j]));
        for (int i = 0; i <= j; i++) basis[i * (k + 1) + j] *= scale;
        s->rank -= keep(is_flat, splat(1));
    }
    for (int i = 0; i <= k; i++) {
        const vec *row = basis + i * (k + 1);
        vec variance = {0};
        for (int j = i; j < k; j++) variance = vfma(row[j], row[j], variance);
        for (int j = i; j <= k; j++) bread[i * (k + 1) + j] = j < k ? row[j] : -row[j];
        inflation = vmax(inflation, variance * norms[i]);
        terms = vfma(row[k] * row[k], norms[i], terms);
    }
    for (int j = 1; s->intercept && j <= k; j++) /* undoes the shift */
        for (int i = 1; i <= j; i++) bread[j] = vfma(-shift[i], bread[i * (k + 1) + j], bread[j]);
    s->rss = squares[k];
    s->residual_variance = s->rss / (s->n - s->rank);
    s->condition = vsqrt(inflation);
    const vec residual = vsqrt(s->rss), error = s->error = vsqrt(terms) + s->condition * residual;
    s->stands = stands & (mask)(error * DBL_EPSILON < SHORTCUT_TOLERANCE * residual) &
                (mask)(error * error * offset < MOST_AMPLIFIED_OFFSET * s->rss);
}

/* Takes the factor of [1, X, y] less `shift`, once `n` is set. `x` is scratch for a row. */
INLINE void solve_lanes(int k, int m, const vec *factor, const vec *shift, vec *x,
                        lane_solutions *s) {
    s->sum_weights = factor[0];
    s->tss = column_square(m, factor, m - 1, 1, m - 1);
    s->has_constant = (mask){0} - 1;
    s->stands = (mask)(s->n > (double)k);
    for (int j = 0; j <= k; j++) s->shift[j] = s->intercept ? shift[j] : splat(0);
    solve_width(k, m, s->intercept ? factor : uncentre(m, factor, shift, x, s), s);
}

/* Entry (a, b) of the covariance, for a >= b. */
INLINE vec covariance_entry(int k, const lane_solutions *s, int is_robust, int a, int b) {
    const vec *first = s->bread + a * (k + 1), *second = s->bread + b * (k + 1);
    vec sum = {0};
    for (int i = a; i < k; i++) {
        vec product = is_robust ? splat(0) : second[i];
        for (int j = b; is_robust && j < k; j++)
            product = vfma(s->meat[MAX(i, j) * (k + 1) + MIN(i, j)], second[j], product);
        sum = vfma(first[i], product, sum);
    }
    return is_robust ? sum : sum * s->residual_variance;
}

/* Sets the coefficients and their errors, and declines the lanes in which a result is short of
 * digits. */
INLINE void find_errors(int k, lane_solutions *s, int is_robust) {
    const vec bound = s->error * (DBL_EPSILON / SHORTCUT_TOLERANCE);
    const vec squared_bound = bound * bound / s->residual_variance; /* in classical errors */
    for (int j = 0; j < k; j++) {
        const vec coef = s->bread[j * (k + 1) + k], classical = covariance_entry(k, s, 0, j, j);
        const vec variance = is_robust ? covariance_entry(k, s, 1, j, j) : classical;
        const mask is_flat = (mask)(s->basis[j * (k + 1) + j] == 0);
        s->coef[j] = choose(is_flat, splat(NAN), coef);
        s->se[j] = choose(is_flat, splat(NAN), vsqrt(variance));
        s->stands &= is_flat | ((mask)(squared_bound * classical <= vmax(coef * coef, variance)) &
                                (mask)(variance > LEAST_VARIANCE_RATIO * classical));
    }
}

#endif
