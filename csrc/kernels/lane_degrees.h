/* Bell-McCaffrey degrees of freedom for tiny fits, one to a vector lane. */
#ifndef HR_LANE_DEGREES_H
#define HR_LANE_DEGREES_H

#include "lane_sweeps.h"

/* The rule of degrees.h for each coefficient, once U has become the bread. */
INLINE void degrees_lanes(int m, lanes *l, int frequency, double *df, int count) {
    const int k = l->k, rows = l->rows;
    vec *leverage = l->spare + LANE_ROWS, *inverse_gap = leverage + LANE_ROWS, *per_count = l->root;
    vec threshold = {0};
    for (int lane = 0; lane < count; lane++) threshold[lane] = hr_heavy_threshold(l->n[lane], k);
    for (int i = 0; i < rows; i++) {
        const vec *q = l->a + i * m;
        vec h = {0};
        FOR_UNROLLED (int j = 0; j < m - 1; j++) h = vfma(q[j] * q[j], l->inverse[j], h);
        per_count[i] = frequency ? 1 / vmax(l->root[i] * l->root[i], splat(1)) : splat(1);
        leverage[i] = h * per_count[i];
        inverse_gap[i] = 1 / (1 - leverage[i]);
    }
    for (int j = 0; j < k; j++) {
        vec loading[LANE_COLUMNS], length = {0}, lower = {0}, upper = {0}, light = {0}, pairs = {0};
        FOR_UNROLLED (int c = 0; c < m - 1; c++) {
            loading[c] = c >= j && c < k ? l->u[j][c] * l->inverse[c] : splat(0);
            if (c >= j && c < k) length = vfma(loading[c], l->u[j][c], length);
        }
        FOR_UNROLLED (int c = 0; c < m - 1; c++) loading[c] *= 1 / vsqrt(length);
        for (int i = 0; i < rows; i++) {
            const vec *q = l->a + i * m;
            vec influence = {0};
            FOR_UNROLLED (int c = 0; c < m - 1; c++) influence = vfma(q[c], loading[c], influence);
            vec square = influence * influence, each = square * per_count[i];
            vec all = square * inverse_gap[i], heavy = keep((mask)(leverage[i] > threshold), each);
            vec t = l->spare[i] = heavy * inverse_gap[i];
            light = vfma(each - heavy, all, light);
            lower = vfma(heavy, square, lower);
            upper = vfma(heavy, all, upper);
            pairs = vfma(t * leverage[i], -all * leverage[i], pairs);
        }
        meat_lanes(m, l, NULL);
        for (int r = 0; r < k; r++)
            for (int c = 0; c < k; c++)
                pairs = vfma(l->meat[r][c] * l->squares[r], l->meat[r][c] * l->squares[c], pairs);
        mask settled = (mask)(upper - lower <= bound_tolerance(threshold));
        write_lanes(df + j, k, count, 1 / (light + choose(settled, upper, lower + pairs)));
    }
}

#endif
