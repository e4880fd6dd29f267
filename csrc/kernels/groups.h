/* Sums by group, for rows in any order. */
#ifndef HR_GROUPS_H
#define HR_GROUPS_H

#include "tile.h"

static void scale_columns(tile *t, double *a, int n, const double *scale) {
    const ptrdiff_t stride = t->shape.stride;
    for (ptrdiff_t j = 0; j < n; j++) {
        if (j % 2 == 0) prefetch_step(&t->ahead);
        for (int row = 0; row < t->shape.rows; row += STRIP)
            FOR_UNROLLED (int d = 0; d < STRIP; d += LANES)
                store(a + j * stride + row + d,
                      load(a + j * stride + row + d) * load(scale + row + d));
    }
}

/* Each row's group. A row that is left out is all zeros, and may go to any group. */
INLINE void find_groups(const tile *t, ptrdiff_t n_groups, int32_t *group) {
    for (int row = 0; row < t->shape.rows; row += LANES) {
        mask inside;
        indices at =
            to_indices(load(t->values[t->source->groups] + row), (double)n_groups, &inside);
        memcpy(group + row, &at, sizeof at);
    }
}

/* Multiplies n columns by the last of them, and adds each row and its count to its group. */
static void add_group_scores(tile *t, double *a, int n, ptrdiff_t n_groups, double *sums) {
    const ptrdiff_t stride = t->shape.stride, width = (ptrdiff_t)hr_group_width(n);
    double *count = t->spare + stride;
    int32_t *group = (int32_t *)(t->spare + 2 * stride);
    find_groups(t, n_groups, group);
    scale_columns(t, a, n, a + (n - 1) * stride);
    for (int row = 0; row < t->shape.rows; row += LANES) {
        vec each = t->source->frequency ? weights_at(t, row) : splat(1);
        store(count + row, keep((mask)(load(t->root + row) > 0), each));
    }
    for (int first = 0; first <= n; first += LANES) {
        ptrdiff_t offset[LANES];
        for (int lane = 0; lane < LANES; lane++)
            offset[lane] = 8 * (first + lane < n ? (first + lane) * stride : count - a);
        for (int row = 0; row < t->n; row += 2) {
            vec pair[2];
            if (row % 32 == 0) prefetch_step(&t->ahead);
            load_pairs((const char *)(a + row), offset, pair, pair + 1);
            FOR_UNROLLED (int i = 0; i < 2; i++) {
                double *sum = sums + group[row + i] * width + first;
                store(sum, load(sum) + pair[i]);
            }
        }
    }
}

/* Adds each row's outer product to its group's lower triangle. `rows` is room for two rows. */
static void add_group_grams(tile *t, const double *a, int n, ptrdiff_t n_groups, double *grams,
                            double *rows) {
    const ptrdiff_t stride = t->shape.stride, width = (ptrdiff_t)hr_gram_row(n),
                    padded = round_up(n, 8);
    int32_t *group = (int32_t *)(t->spare + 2 * stride);
    find_groups(t, n_groups, group);
    for (int row = 0; row < t->n; row += 2) {
        if (row % 16 == 0) prefetch_step(&t->ahead);
        for (int first = 0; first < n; first += LANES) {
            ptrdiff_t offset[LANES];
            vec pair[2];
            FOR_UNROLLED (int lane = 0; lane < LANES; lane++)
                offset[lane] = 8 * stride * MIN(first + lane, n - 1);
            load_pairs((const char *)(a + row), offset, pair, pair + 1);
            store(rows + first, pair[0]);
            store(rows + padded + first, pair[1]);
        }
        for (int r = 0; r < 2; r++) {
            const double *x = rows + r * padded,
                         *later = grams + group[MIN(row + r + 6, t->n - 1)] * width;
            double *sum = grams + group[row + r] * width;
            for (int i = 0; i < n; sum += i / 8 * 8 + 8, later += i / 8 * 8 + 8, i++)
                for (int j = 0; j <= i; j += LANES) {
                    if (j % 8 == 0) __builtin_prefetch(later + j, 1);
                    store(sum + j, vfma(load(x + j), splat(x[i]), load(sum + j)));
                }
        }
    }
}

static void group_scores_pass(const hr_rows *source, int64_t start, int64_t stop,
                              const double *shift, ptrdiff_t n_groups, double *state,
                              double *work) {
    const int n = source->n_columns + 1;
    tile t;
    memset(state, 0, sizeof(double) * (HR_TALLY_SIZE + n_groups * hr_group_width(n)));
    open_tiles(&t, source, start, stop, (hr_tally *)state, work);
    while (next_tile(&t, shift)) add_group_scores(&t, t.slots, n, n_groups, state + HR_TALLY_SIZE);
}

#endif
