/* Tiles whose rows fit in the registers: each vector of rows is screened, weighed and transformed
 * in one visit. */
#ifndef HR_NARROW_H
#define HR_NARROW_H

#include "tile.h"

INLINE int is_narrow(int width) { return width >= 2 && width <= MOST_NARROW_COLUMNS; }

/* What the loop over a tile's rows reads, where the compiler knows that no store changes it. */
typedef struct {
    const double *columns[MOST_NARROW_COLUMNS], *weights, *witness;
    double shift[MOST_NARROW_COLUMNS];
    int intercept;
    ptrdiff_t whole; /* the rows before this need no more screening than a look */
    vec surplus;     /* of observations over rows */
} narrow_rows;

/* The m columns are [1, X, y] with an `intercept`, else [X, y]. `shift` has an entry for each. */
INLINE narrow_rows open_narrow(int m, tile *t, int intercept, const double *shift) {
    const hr_rows *source = t->source;
    narrow_rows rows = {.weights = source->weight ? t->values[source->weight] : NULL,
                        .witness = source->witness ? t->values[source->witness] : NULL,
                        .intercept = intercept,
                        .whole = source->frequency ? 0 : t->n / LANES * LANES};
    FOR_UNROLLED (int j = 0; j < m; j++) {
        rows.columns[j] = t->values[MAX(j + !intercept, 1)];
        rows.shift[j] = shift[j];
    }
    t->has_missing = 0;
    return rows;
}

INLINE void shift_row(int m, const narrow_rows *rows, ptrdiff_t row, vec *x) {
    x[0] = rows->intercept ? splat(1) : load(rows->columns[0] + row) - rows->shift[0];
    FOR_UNROLLED (int j = 1; j < m; j++) x[j] = load(rows->columns[j] + row) - rows->shift[j];
}

/* Gives a vector of shifted rows, with zeros in those left out. Returns their weights. */
INLINE vec screen_row(int m, tile *t, narrow_rows *rows, ptrdiff_t row, vec *x) {
    vec w = rows->weights ? load(rows->weights + row) : splat(1);
    shift_row(m, rows, row, x);
    vec sums[3] = {w, rows->witness ? load(rows->witness + row) : w, x[0]};
    FOR_UNROLLED (int j = 1; j < m; j++) sums[j % 3] += x[j];
    const vec probe = (sums[0] + sums[1] + sums[2]) * 0.0; /* NaN unless all are finite */
    if (__builtin_expect(!all_below(probe, w) || row >= rows->whole, 0)) {
        w = weights_at(t, (int)row);
        if (any(is_nan(probe) | ~weight_allowed(w, t->source->frequency))) {
            w = screened_weights(t, (int)row);
            shift_row(m, rows, row, x);
        }
        FOR_UNROLLED (int j = 0; j < m; j++) x[j] = keep((mask)(w > 0), x[j]);
        rows->surplus += (t->source->frequency ? w : keep((mask)(w > 0), splat(1))) - 1;
    }
    return w;
}

/* Roots are slow to come, and so are applied last. */
INLINE vec store_roots(tile *t, const narrow_rows *rows, ptrdiff_t row, vec w) {
    const vec root = rows->weights ? vsqrt(w) : w;
    store(t->root + row, root);
    return root;
}

/* x = x U, for an upper triangle. Returns the sum of squares of all columns but the last. */
INLINE vec multiply_row(int m, vec *x, const double *upper) {
    vec squares[2] = {{0}};
    FOR_UNROLLED (int j = m - 1; j >= 0; j--) {
        x[j] *= upper[j * m + j];
        FOR_UNROLLED (int i = 0; i < j; i++) x[j] = vfma(x[i], splat(upper[j * m + i]), x[j]);
        if (j < m - 1) squares[j % 2] = vfma(x[j], x[j], squares[j % 2]);
    }
    return squares[0] + squares[1];
}

/* Column j gains the earlier ones times its gains. Two sums halve the wait. */
INLINE void substitute_column(int j, vec *x, const double *gains) {
    vec other = {0};
    FOR_UNROLLED (int i = 0; i < j; i++)
        if (j > 5 && i >= j / 2 && i < j - 1) other = vfma(x[i], splat(gains[i]), other);
        else x[j] = vfma(x[i], splat(gains[i]), j > 5 && i == j - 1 ? x[j] + other : x[j]);
}

/* As `substitute` after weighing, for the columns whose bits are set in `replaced`: none, or
 * the last among them. */
INLINE void weigh_narrow(int m, tile *t, const double *shift, const double *gains,
                         unsigned replaced) {
    narrow_rows rows = open_narrow(m, t, 1, shift);
    const ptrdiff_t stride = t->shape.stride, end = t->shape.rows;
    double *out = t->slots;
    for (ptrdiff_t row = 0; row < end; row += LANES) {
        vec x[MOST_NARROW_COLUMNS];
        double *to = out + row;
        if (row % 32 == 0) prefetch_step(&t->ahead);
        const vec root = store_roots(t, &rows, row, screen_row(m, t, &rows, row, x));
        if (replaced % (1u << (m - 1)))
            FOR_UNROLLED (int j = 1; j < m - 1; j++)
                if (replaced >> j & 1) substitute_column(j, x, gains + j * m);
        if (replaced) substitute_column(m - 1, x, gains + (m - 1) * m);
        FOR_UNROLLED (int j = 0; j < m; j++) to = store_and_step(to, stride, x[j] * root);
    }
    t->tally->n += (double)end + sum_lanes(rows.surplus);
}

/* As `multiply_upper` after weighing. `norms` gets the sums of squares of all but the last. */
INLINE void project_narrow(int m, tile *t, int intercept, const double *shift, const double *upper,
                           double *norms) {
    narrow_rows rows = open_narrow(m, t, intercept, shift);
    const ptrdiff_t stride = t->shape.stride, end = t->shape.rows;
    double *out = slot(t, !intercept);
    for (ptrdiff_t row = 0; row < end; row += LANES) {
        vec x[MOST_NARROW_COLUMNS];
        double *to = out + row;
        if (row % 32 == 0) prefetch_step(&t->ahead);
        const vec w = screen_row(m, t, &rows, row, x), root = store_roots(t, &rows, row, w);
        store(norms + row, w * multiply_row(m, x, upper));
        FOR_UNROLLED (int j = 0; j < m; j++) to = store_and_step(to, stride, x[j] * root);
    }
    t->tally->n += (double)end + sum_lanes(rows.surplus);
}

/* Screens a tile that has been read, and turns it into the weighed, shifted [1, X, y]. From column
 * `first` on, each then gains the finished earlier ones times its `gains`; their diagonal is 0 in a
 * column that stays as it is. Returns 0 after a bad row. */
static int weigh_tile(tile *t, const double *shift, int first, const double *gains) {
    const int m = t->source->n_columns + 1;
    if (is_narrow(m)) {
        unsigned replaced = 0;
        for (int j = first; j < m; j++) replaced |= (unsigned)(gains[j * m + j] != 0) << j;
        WITH_WIDTH(m, weigh_narrow, t, shift, gains, replaced)
    } else {
        screen_tile(t, shift + 1);
        substitute(&t->shape, t->slots, first, m, gains);
    }
    return finish_tile(t);
}

/* Screens a tile that has been read, and turns it into [z, e], whitened, with each row's sum of z^2
 * in `norms`. Returns its first column, or NULL after a bad row. */
static double *project_tile(tile *t, hr_solution s, double *norms) {
    const int intercept = (int)s.summary->intercept, k = (int)s.summary->k;
    double *z = slot(t, !intercept);
    if (is_narrow(k + 1)) {
        WITH_WIDTH(k + 1, project_narrow, t, intercept, s.shift, s.basis, norms)
    } else {
        screen_tile(t, s.shift + intercept);
        multiply_upper(&t->shape, z, k + 1, s.basis);
        for (int row = 0; row < t->shape.rows; row += LANES)
            store(norms + row, row_norms(z + row, t->shape.stride, k));
    }
    return finish_tile(t) ? z : NULL;
}

#endif
