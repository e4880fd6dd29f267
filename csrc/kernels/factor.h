/* The first pass: the R factor of the weighted, shifted [1, X, y].
 *
 * Subtracting a typical row before weighting keeps every digit under large offsets. A new shift
 * changes only the first row of R, because the first column is the constant. */
#ifndef HR_FACTOR_H
#define HR_FACTOR_H

#include "tile.h"

/* A shift further than this many standard deviations from the mean would cost digits. */
#define FAR_SHIFT 32.0

INLINE double *shift_of(const double *factor) { return (double *)factor + HR_TALLY_SIZE; }
INLINE double *triangle_of(const double *factor, int m) { return shift_of(factor) + m; }

INLINE double sum_squares(const double *x, int n) {
    double sum = 0;
    for (int i = 0; i < n; i++) sum += x[i] * x[i];
    return sum;
}

/* One logarithm a tile: mantissas are multiplied and exponents added. */
static double sum_log_weights(const tile *t) {
    vec product = splat(1), exponents = {0};
    for (int row = 0; row < t->shape.rows; row += LANES) {
        vec exponent, root = load(t->root + row);
        product *= split_exponent(choose((mask)(root > 0), root, splat(1)), &exponent);
        exponents += exponent;
    }
    return 2 * sum_lanes(vlog(product) + exponents * (LOG2_HIGH + LOG2_LOW));
}

static int shift_to_first_row(const tile *t, double *shift) {
    for (int row = 0; row < t->n; row++)
        if (t->root[row] > 0) {
            for (int j = 1; j <= t->source->n_columns; j++) shift[j] = t->values[j][row];
            return 1;
        }
    return 0;
}

static void factor_rows(const hr_rows *source, int64_t start, int64_t stop, int has_shift,
                        double *factor, double *work) {
    int m = source->n_columns + 1;
    double *shift = shift_of(factor), *r = triangle_of(factor, m);
    tile t;
    open_tiles(&t, source, start, stop, (hr_tally *)factor, work);
    memset(r, 0, sizeof(double) * m * m);
    while (next_tile(&t)) {
        if (!has_shift && !(has_shift = shift_to_first_row(&t, shift))) continue;
        if (source->weight && !source->frequency) t.tally->sum_log_weight += sum_log_weights(&t);
        weigh_tile(&t, shift + 1);
        update_factor(&t.shape, t.slots, m, r, t.work);
    }
}

static void factor_pass(const hr_rows *source, int64_t start, int64_t stop, double *factor,
                        double *work) {
    int m = source->n_columns + 1, far = 0;
    double *shift = shift_of(factor), *r = triangle_of(factor, m);
    memset(shift, 0, sizeof(double) * m);
    factor_rows(source, start, stop, 0, factor, work);
    for (ptrdiff_t j = 1; j < m; j++)
        far |= fabs(r[j * m]) > FAR_SHIFT * sqrt(sum_squares(r + j * m + 1, (int)j));
    if (!far) return;
    for (ptrdiff_t j = 1; j < m; j++) shift[j] += r[j * m] / r[0];
    factor_rows(source, start, stop, 1, factor, work);
}

static size_t small_work_size(int n_columns) {
    size_t m = (size_t)n_columns + 1;
    return 8 + (m + STRIP) * (m + 1) + householder_work_size(m) + 6 * m;
}

/* Keeps the shift of the heavier side, which is the nearer to the joint mean. */
static void merge_factors(int n_columns, double *into, const double *other, double *work) {
    int m = n_columns + 1, padded = round_up(m, STRIP);
    double *shift = shift_of(into), *r = triangle_of(into, m), *rows = align_to_line(work);
    const double *other_shift = shift_of(other), *other_r = triangle_of(other, m);
    merge_tallies((hr_tally *)into, (const hr_tally *)other);
    if (fabs(other_r[0]) > fabs(r[0]))
        for (ptrdiff_t j = 1; j < m; j++) {
            r[j * m] += (shift[j] - other_shift[j]) * r[0];
            shift[j] = other_shift[j];
        }
    memset(rows, 0, sizeof(double) * padded * m);
    for (ptrdiff_t j = 0; j < m; j++) {
        memcpy(rows + j * padded, other_r + j * m, sizeof(double) * (j + 1));
        rows[j * padded] += (other_shift[j] - shift[j]) * other_r[0];
    }
    tile_shape shape = {padded, padded, NULL, NULL};
    update_factor(&shape, rows, m, r, rows + (ptrdiff_t)padded * m);
}

#endif
