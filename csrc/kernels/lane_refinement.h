/* A step of refinement for tiny fits, one to a vector lane. */
#ifndef HR_LANE_REFINEMENT_H
#define HR_LANE_REFINEMENT_H

#include "lane_sweeps.h"

/* The sums of gradient.h, from the tile's own values. `g` gets those of [1, X]. */
INLINE void gradient_lanes(int m, const lanes *l, const tile *t, const ptrdiff_t *offset,
                           extended *g, vec *rss) {
    const int skip = !l->intercept;
    const double *weights = t->source->weight ? t->values[t->source->weight] : NULL;
    vec slopes[LANE_COLUMNS], anchors[LANE_COLUMNS], bound = {0}, total = {0};
    extended sums[LANE_COLUMNS];
    FOR_UNROLLED (int c = 0; c < m; c++) {
        const int j = MAX(c - skip, 0);
        const vec norm =
            vsqrt(c ? l->norms[j] + l->shift[j] * l->shift[j] * l->sum_weights : l->sum_weights);
        slopes[c] = c < skip ? splat(0) : l->u[j][l->k];
        bound = vfma(vabs(slopes[c]), ANCHOR_FACTOR * norm, bound);
        anchors[c] = ANCHOR_FACTOR * norm * vsqrt(l->squares[l->k]);
        sums[c] = (extended){anchors[c], splat(0)};
    }
    for (int i = 0; i < l->rows; i += 2) {
        vec x[2][LANE_COLUMNS], w[2] = {splat(1), splat(1)};
        if (weights) load_pairs((const char *)(weights + i), offset, w, w + 1);
        FOR_UNROLLED (int c = 1; c < m; c++)
            load_pairs((const char *)(t->values[c] + i), offset, x[0] + c, x[1] + c);
        FOR_UNROLLED (int h = 0; h < 2; h++) {
            const mask kept = (mask)(l->root[i + h] > 0);
            const vec weight = keep(kept, w[h]),
                      anchor = keep(kept, bound * rough_inverse_root(weight));
            extended e = {anchor, splat(0)};
            x[h][0] = splat(1);
            FOR_UNROLLED (int c = 0; c < m; c++)
                add_anchored(&e, x[h][c] = keep(kept, x[h][c]), slopes[c]);
            e = exact_sum(e.high - anchor, e.low);
            const extended weighted = extended_multiply(e, (extended){weight, splat(0)});
            total = vfma(weighted.high, e.high, total);
            FOR_UNROLLED (int c = 0; c < m - 1; c++) {
                add_anchored(sums + c, x[h][c], weighted.high);
                sums[c].low = vfma(x[h][c], weighted.low, sums[c].low);
            }
        }
    }
    FOR_UNROLLED (int c = 0; c < m - 1; c++)
        g[c] = (extended){sums[c].high - anchors[c], sums[c].low};
    *rss = total;
}

/* One step of refinement in the `wanted` lanes, once U has become the bread. */
static void refine_lanes(lanes *l, const tile *t, const ptrdiff_t *offset, mask wanted) {
    const int k = l->k;
    extended sums[LANE_COLUMNS];
    vec rss, gradient[LANE_COLUMNS], effects[LANE_COLUMNS], explained = {0};
    WITH_WIDTH(t->source->n_columns + 1, gradient_lanes, l, t, offset, sums, &rss)
    for (int j = 0; j < k; j++) {
        const extended moved = extended_multiply(sums[0], (extended){-l->shift[j], splat(0)});
        const extended sum = extended_add(sums[j + !l->intercept], moved);
        gradient[j] = sum.high + sum.low;
        vec product = l->shifted_first[j] * gradient[0];
        for (int i = 1; i <= j; i++) product = vfma(l->u[i][j], gradient[i], product);
        effects[j] = keep(wanted, product * l->inverse[j]);
        explained = vfma(product, effects[j], explained);
    }
    for (int i = 0; i < k; i++) {
        vec step = {0};
        for (int j = i; j < k; j++) step = vfma(l->u[i][j], effects[j], step);
        l->u[i][k] -= step;
    }
    l->squares[k] = choose(wanted, rss - explained, l->squares[k]);
    l->error = choose(wanted, error_after_step(vsqrt(explained), l->condition, k), l->error);
}

#endif
