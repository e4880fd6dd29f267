/* Iterative refinement: X'We in extended precision, and the step that it implies. */
#ifndef HR_GRADIENT_H
#define HR_GRADIENT_H

#include "meat.h"
#include "solve.h"

INLINE void add_to_gradient(double *gradient, int k, int j, double high, double low) {
    double *parts = gradient + HR_TALLY_SIZE;
    extended sum = extended_add(extend(parts[j], parts[k + j]), extend(high, low));
    parts[j] = sum.high[0];
    parts[k + j] = sum.low[0];
}

static void merge_gradients(int k, double *into, const double *other) {
    merge_tallies((hr_tally *)into, (const hr_tally *)other);
    for (int j = 0; j < k; j++)
        add_to_gradient(into, k, j, other[HR_TALLY_SIZE + j], other[HR_TALLY_SIZE + k + j]);
}

/* Column j of the shifted [X, y], exactly; zero in rows left out. */
INLINE extended exact_column(const tile *t, hr_solution s, int j, int row) {
    int index = j + !s.summary->intercept;
    vec x = index ? load(t->values[index] + row) : splat(1), shift = splat(s.shift[j]);
    return exact_sum(choose((mask)(load(t->root + row) > 0), x, shift), -shift);
}

static void gradient_pass(const hr_rows *source, int64_t start, int64_t stop,
                          const double *solution, double *gradient, double *work) {
    const hr_solution s = open_solution(solution);
    const int k = (int)s.summary->k;
    const double *minus_coef = s.basis + (ptrdiff_t)k * (k + 1);
    vec rss = {0};
    tile t;
    memset(gradient, 0, sizeof(double) * hr_gradient_size(k));
    open_tiles(&t, source, start, stop, (hr_tally *)gradient, work);
    double *high = t.spare, *low = t.spare + t.shape.stride;
    while (next_tile(&t, NULL)) {
        for (int row = 0; row < t.shape.rows; row += LANES) {
            extended e = exact_column(&t, s, k, row);
            prefetch_step(&t.ahead);
            for (int j = 0; j < k; j++) {
                extended slope = extend(minus_coef[j], -s.low[j]);
                e = extended_add(e, extended_multiply(exact_column(&t, s, j, row), slope));
            }
            e = exact_sum(e.high, e.low);
            vec w = keep((mask)(load(t.root + row) > 0), weights_at(&t, row));
            extended weighted = extended_multiply(e, (extended){w, splat(0)});
            rss = vfma(weighted.high, e.high, rss);
            store(high + row, weighted.high);
            store(low + row, weighted.low);
        }
        for (int j = 0; j < k; j++) {
            extended sum = extend(0, 0);
            for (int row = 0; row < t.shape.rows; row += LANES) {
                extended weighted = {load(high + row), load(low + row)};
                sum = extended_add(sum, extended_multiply(exact_column(&t, s, j, row), weighted));
            }
            for (int lane = 0; lane < LANES; lane++)
                add_to_gradient(gradient, k, j, sum.high[lane], sum.low[lane]);
        }
    }
    t.tally->witness = sum_lanes(rss);
}

/* Adds (R'R)^-1 X'We to the coefficients. A step shrinks the error by about eps * condition. */
static void refine(double *solution, const double *gradient, double *work) {
    const hr_solution s = open_solution(solution);
    const ptrdiff_t k = (ptrdiff_t)s.summary->k;
    const double *parts = gradient + HR_TALLY_SIZE;
    double *step = work, *minus_coef = s.basis + k * (k + 1), explained = 0;
    memset(step, 0, sizeof(double) * k);
    for (ptrdiff_t j = 0; j < k; j++) {
        const double *column = s.basis + j * (k + 1);
        double effect = 0;
        for (ptrdiff_t i = 0; i <= j; i++) effect += column[i] * (parts[i] + parts[k + i]);
        for (ptrdiff_t i = 0; i <= j; i++) step[i] += column[i] * effect;
        explained += effect * effect;
    }
    for (ptrdiff_t j = 0; j < k; j++) {
        extended sum = exact_sum(splat(-minus_coef[j]), splat(s.low[j] + step[j]));
        minus_coef[j] = -sum.high[0];
        s.low[j] = sum.low[0];
    }
    set_coefficients(s);

    double size = 0;
    for (ptrdiff_t j = 0; j < k; j++)
        if (fabs(s.coef[j]) > 0) size = MAX(size, fabs(step[j] / s.coef[j]));
    s.summary->inexact = size * s.summary->condition > 1e-2 && size < 0.25 * s.summary->last_step;
    s.summary->last_step = size;
    if (s.summary->rss > 0)
        s.summary->rss = MAX(((const hr_tally *)gradient)->witness - explained, 0);
}

#endif
