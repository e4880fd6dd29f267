/* The passes over the rows of tiny fits, one fit to a vector lane; see lanes.h. */
#ifndef HR_LANE_SWEEPS_H
#define HR_LANE_SWEEPS_H

#include "fit.h"

enum {
    LANE_ROWS = 128,
    LANE_COLUMNS = MOST_NARROW_COLUMNS,
    LANE_CAPACITY = (LANES + 1) * LANE_ROWS
};

/* Columns are [1, X, y] with an intercept, and [X, y, 1] without. */
typedef struct {
    int rows, k, intercept;
    vec *a;     /* rows by m, row-major; becomes the orthogonal q and the residual */
    vec *root;  /* by row */
    vec *spare; /* three, by row */
    vec n, sum_weights, mean_y, centred_tss, ones_left, top;
    vec shift[LANE_COLUMNS], norms[LANE_COLUMNS];
    vec squares[LANE_COLUMNS], inverse[LANE_COLUMNS]; /* of each q's squared norm */
    vec u[LANE_COLUMNS][LANE_COLUMNS];                /* A = Q U, with a unit diagonal */
    vec meat[LANE_COLUMNS][LANE_COLUMNS];
    vec shifted_first[LANE_COLUMNS]; /* the first row of U^-1, before it becomes the bread's */
    vec condition, error;            /* see accuracy.h */
} lanes;

/* Transposes the groups of a screened tile into lanes, and finds their means. The rows are padded
 * to an even number. */
INLINE void gather_lanes(int m, lanes *l, tile *t, const ptrdiff_t *offset, vec length) {
    vec *a = l->a + l->intercept, *roots = l->root, sum[LANE_COLUMNS] = {{0}}, n = {0}, total = {0};
    const double *columns[LANE_COLUMNS];
    FOR_UNROLLED (int j = 0; j < m; j++) columns[j] = j < m - 1 ? t->values[j + 1] : t->root;
    for (int i = 0, rows = l->rows; i < rows; i += 2, length -= 2) {
        vec root[2], x[2];
        if (i % 8 == 0) prefetch_step(&t->ahead);
        load_pairs((const char *)(columns[m - 1] + i), offset, root, root + 1);
        FOR_UNROLLED (int h = 0; h < 2; h++)
            roots[i + h] = root[h] = keep((mask)(length > (double)h), root[h]);
        const mask kept[2] = {(mask)(root[0] > 0), (mask)(root[1] > 0)};
        const vec w[2] = {root[0] * root[0], root[1] * root[1]};
        total += w[0] + w[1];
        n += keep(kept[0], splat(1)) + keep(kept[1], splat(1));
        FOR_UNROLLED (int j = 0; j < m - 1; j++) {
            load_pairs((const char *)(columns[j] + i), offset, x, x + 1);
            FOR_UNROLLED (int h = 0; h < 2; h++) {
                a[(i + h) * m + j] = x[h] = keep(kept[h], x[h]);
                sum[j] = vfma(w[h], x[h], sum[j]);
            }
        }
    }
    l->sum_weights = total;
    l->n = t->source->frequency ? (total + ROUNDER) - ROUNDER : n;
    l->mean_y = sum[m - 2] / total;
    l->shift[0] = splat(0);
    FOR_UNROLLED (int j = 0; j < m - 1; j++)
        l->shift[j + l->intercept] = l->intercept ? sum[j] * (1 / total) : splat(0);
}

INLINE void set_pivot(int m, lanes *l, int j, const vec *dots) {
    l->squares[j] = dots[j];
    l->inverse[j] = j < l->k ? 1 / dots[j] : splat(0);
    FOR_UNROLLED (int c = j + 1; c < m; c++) l->u[j][c] = dots[c] * l->inverse[j];
}

/* Centres and weighs the columns, and gathers their products with the first. */
INLINE void weigh_lanes(int m, int intercept, lanes *l) {
    vec dots[LANE_COLUMNS] = {{0}}, tss = {0};
    const vec *root = l->root;
    for (vec *row = l->a, *end = row + l->rows * m; row < end; row += m, root++) {
        vec x[LANE_COLUMNS], deviation = (row[m - 2 + intercept] - l->mean_y) * *root;
        tss = vfma(deviation, deviation, tss);
        FOR_UNROLLED (int c = 0; c < m; c++) {
            if (c == (intercept ? 0 : m - 1)) x[c] = *root;
            else x[c] = (intercept ? row[c] - l->shift[c] : row[c]) * *root;
            row[c] = x[c];
            dots[c] = vfma(x[0], x[c], dots[c]);
        }
    }
    l->centred_tss = tss;
    l->ones_left = l->sum_weights;
    set_pivot(m, l, 0, dots);
}

/* Sweep j removes q[j - 1] from the later columns, and gathers their products with q[j]. Few
 * columns get two sums each, which do not wait for each other. */
INLINE void orthogonalise_lanes(int m, lanes *l, prefetcher *ahead) {
    FOR_UNROLLED (int j = 1; j < m; j++) {
        if (j > l->k) break;
        vec dots[2][LANE_COLUMNS] = {{{0}}}, gain[LANE_COLUMNS], ones = {0};
        FOR_UNROLLED (int c = j; c < m; c++) gain[c] = -l->u[j - 1][c];
        prefetch_step(ahead);
        for (vec *pair = l->a, *end = pair + l->rows * m; pair < end; pair += 2 * m)
            FOR_UNROLLED (int h = 0; h < 2; h++) {
                vec *row = pair + h * m, *sum = dots[3 * (m - j) + 4 <= REGISTERS ? h : 0];
                vec x[LANE_COLUMNS], removed = row[j - 1];
                FOR_UNROLLED (int c = j; c < m; c++) {
                    row[c] = x[c] = vfma(removed, gain[c], row[c]);
                    sum[c] = vfma(x[j], x[c], sum[c]);
                }
                if (j == m - 2 && !l->intercept) ones = vfma(x[m - 1], x[m - 1], ones);
            }
        if (j == m - 2) l->ones_left = ones;
        FOR_UNROLLED (int c = j; c < m; c++) dots[0][c] += dots[1][c];
        set_pivot(m, l, j, dots[0]);
    }
}

/* Leaves each row's adjusted squared residual in `spare`, and the largest leverage in `top`. */
INLINE void adjust_lanes(int m, lanes *l, hr_cov cov, int frequency) {
    const row_rule rule = make_rule(cov, frequency, l->n, splat(l->k), splat(1), l->top);
    vec top = {0}, inverse[LANE_COLUMNS], *spare = l->spare;
    const vec *q = l->a, *root = l->root;
    FOR_UNROLLED (int j = 0; j < m - 1; j++) inverse[j] = l->inverse[j];
    for (int i = 0, rows = l->rows, k = l->k; i < rows; i++, q += m) {
        vec h = {0};
        mask alone;
        FOR_UNROLLED (int j = 0; j < m - 1; j++) h = vfma(q[j] * q[j], inverse[j], h);
        vec e = q[k] * residual_factor(&rule, root[i], &h, &alone);
        spare[i] = e * e;
        top = vmax(top, h);
    }
    l->top = top;
}

/* The meat of the squared residuals in `spare`. */
INLINE void meat_lanes(int m, lanes *l, prefetcher *ahead) {
    /* A few of the meat's rows at a time, so that their sums stay in registers. */
    const int step = MAX(1, (REGISTERS - 3) / (m - 1));
    FOR_UNROLLED (int first = 0; first < m - 1; first += step) {
        vec meat[LANE_COLUMNS][LANE_COLUMNS];
        const int last = MIN(m - 1, first + step);
        const vec *q = l->a, *spare = l->spare;
        prefetch_step(ahead);
        FOR_UNROLLED (int j = first; j < last; j++)
            FOR_UNROLLED (int c = j; c < m - 1; c++) meat[j][c] = splat(0);
        for (int i = 0, rows = l->rows; i < rows; i++, q += m)
            FOR_UNROLLED (int j = first; j < last; j++) {
                vec scaled = q[j] * spare[i];
                FOR_UNROLLED (int c = j; c < m - 1; c++)
                    meat[j][c] = vfma(scaled, q[c], meat[j][c]);
            }
        FOR_UNROLLED (int j = first; j < last; j++)
            FOR_UNROLLED (int c = j; c < m - 1; c++)
                l->meat[j][c] = l->meat[c][j] = meat[j][c] * l->inverse[j] * l->inverse[c];
    }
}

INLINE void sweep_lanes(int m, lanes *l, tile *t, const ptrdiff_t *offset, vec length, hr_cov cov) {
    gather_lanes(m, l, t, offset, length);
    if (l->intercept) weigh_lanes(m, 1, l);
    else weigh_lanes(m, 0, l);
    orthogonalise_lanes(m, l, &t->ahead);
    l->top = splat(0);
    if (cov < HR_HC0) return;
    if (cov == HR_HC3 && !t->source->frequency)
        adjust_lanes(m, l, HR_HC3, 0); /* the default has its own loop */
    else
        for (int round = 0; round <= (cov == HR_HC5); round++)
            adjust_lanes(m, l, cov, t->source->frequency);
    meat_lanes(m, l, &t->ahead);
}

INLINE void write_lanes(double *out, ptrdiff_t stride, int count, vec values) {
    for (int lane = 0; lane < count; lane++) out[lane * stride] = values[lane];
}

#endif
