/* Many responses on one factored design: each tile of z serves them all. */
#ifndef HR_RESPONSES_H
#define HR_RESPONSES_H

#include "meat.h"

enum { RESPONSE_ROWS = 64 };

static size_t responses_work_size(const hr_rows *source, const hr_rows *responses) {
    size_t k = (size_t)source->n_columns;
    return tile_size(source, RESPONSE_ROWS) + tile_size(responses, RESPONSE_ROWS) + 8 +
           k * tile_stride(RESPONSE_ROWS);
}

/* Each row's share of each coefficient's variance, per unit of squared residual. */
static void variance_shares(const tile *t, const double *z, hr_solution s, const row_rule *rule,
                            double *shares) {
    const int k = (int)s.summary->k;
    const ptrdiff_t stride = t->shape.stride;
    memset(shares, 0, sizeof(double) * k * stride);
    add_product(&t->shape, z, k, s.bread, k, shares, k);
    for (int row = 0; row < t->shape.rows; row += LANES) {
        mask alone;
        vec h = row_norms(z + row, stride, k);
        vec factor = residual_factor(rule, load(t->root + row), &h, &alone);
        for (double *share = shares + row; share < shares + k * stride; share += stride)
            store(share, (load(share) * factor) * (load(share) * factor));
    }
}

static void responses_pass(const hr_rows *source, const hr_rows *responses, int64_t start,
                           int64_t stop, const double *solution, const double *origin,
                           const double *effects, hr_cov cov, double top_leverage, double *state,
                           double *work) {
    const hr_solution s = open_solution(solution);
    const row_rule rule = solution_rule(cov, source, s, top_leverage);
    const int k = (int)s.summary->k, count = responses->n_columns;
    const ptrdiff_t width = 2 * k + 2;
    hr_tally unused;
    tile t, y;
    memset(state, 0, sizeof(double) * hr_responses_size(k, count));
    open_tiles_of(RESPONSE_ROWS, &t, source, start, stop, (hr_tally *)state, work);
    open_tiles_of(RESPONSE_ROWS, &y, responses, start, stop, &unused, t.work);
    t.shape.blas = NULL;
    double *shares = align_to_line(y.work);
    while (next_tile(&t)) {
        double *z = project_tile(&t, s);
        if (cov >= HR_HC0) variance_shares(&t, z, s, &rule, shares);
        y.row = t.row;
        fill_tile(&y, t.n);
        for (ptrdiff_t first = 0; first < count; first += PANEL) {
            const int n = (int)MIN(PANEL, count - first);
            double *e = slot(&y, (int)first + 1), *sums = state + HR_TALLY_SIZE + first * width;
            for (int j = 0; j < n; j++)
                for (int row = 0; row < y.shape.rows; row += LANES) {
                    vec root = load(t.root + row), value = load(y.values[first + j + 1] + row);
                    store(e + j * y.shape.stride + row,
                          keep((mask)(root > 0), (origin[first + j] - value) * root));
                }
            if (effects) add_product(&y.shape, z, k, effects + first * k, k, e, n);
            add_cross(&y.shape, z, k, e, n, sums, width);
            for (int j = 0; j < n; j++) {
                vec totals[2] = {{0}};
                for (int row = 0; row < y.shape.rows; row += LANES) {
                    vec value = load(e + j * y.shape.stride + row);
                    store(e + j * y.shape.stride + row, value * value);
                    totals[0] += value * value;
                    totals[1] = vfma(value, load(t.root + row), totals[1]);
                }
                add_sums(sums + j * width + 2 * k, totals, 2);
            }
            if (cov >= HR_HC0) add_cross(&y.shape, shares, k, e, n, sums + k, width);
        }
    }
}

#endif
