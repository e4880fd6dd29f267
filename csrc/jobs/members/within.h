/* One absorbed factor, in lanes whose slots are its levels, and the HC errors that go with it. */
#ifndef HR_LANE_WITHIN_H
#define HR_LANE_WITHIN_H

#include "../../kernels/degrees.h"
#include "../../kernels/meat.h"
#include "regression.h"

typedef struct {
    const layout *levels;
    vec *means;       /* of [X, y], by level */
    vec *share;       /* by row: the root of w over its level's weight; zero for a singleton */
    vec n_singletons; /* levels of one observation, which say nothing of the slopes */
    vec explained;    /* the sum of squares of y between the levels */
} absorption;

/* Subtracts each level's means, and weighs the columns. A second pass takes out the rounding
 * error of the first. */
static absorption absorb(regression *r, const layout *levels, int frequency, scratch *s) {
    const int m = r->k + 1;
    absorption a = {.levels = levels, .means = TAKE_ZEROS(s, vec, levels->n_slots * m)};
    a.share = TAKE(s, vec, r->stride);
    vec *level_weights = TAKE(s, vec, levels->n_slots), mean_y = {0};
    for (int level = 0; level < levels->n_slots; level++) {
        const ptrdiff_t first = levels->slot_start[level],
                        n = levels->slot_start[level + 1] - first;
        const vec *w = r->weights + first, *root = r->root + first;
        const vec weight = level_weights[level] = total(w, n), per_weight = inverse_or_zero(weight);
        const mask has_one_row = n > 1 ? (mask)(w[0] > 0) & (mask)(w[1] == 0) : (mask)(w[0] > 0);
        const mask is_single = frequency ? (mask)(weight == 1) : has_one_row;
        const vec per_root = keep(~is_single, vsqrt(per_weight));
        vec *means = a.means + level * m;
        a.n_singletons += one_where(is_single);
        for (ptrdiff_t i = 0; i < n; i++) a.share[first + i] = root[i] * per_root;
        add_products(w, r->z + first, r->stride, m, n, means);
        for (int j = 0; j < m; j++) {
            vec *restrict x = column_of(r, j) + first, mean = means[j] * per_weight, error = {0};
            for (ptrdiff_t i = 0; i < n; i++) error = vfma(w[i], x[i] - mean, error);
            error *= per_weight;
            for (ptrdiff_t i = 0; i < n; i++)
                x[i] = keep(~has_one_row, (x[i] - mean - error) * root[i]);
            means[j] = mean + error;
            r->removed[j] = vfma(mean * weight, mean, r->removed[j]);
        }
        mean_y = vfma(weight, means[m - 1], mean_y);
    }
    mean_y /= r->sum_weights;
    for (int level = 0; level < levels->n_slots; level++) {
        const vec deviation = a.means[level * m + m - 1] - mean_y;
        a.explained = vfma(deviation * level_weights[level], deviation, a.explained);
    }
    return a;
}

/* Bell and McCaffrey's degrees of freedom by the rule of degrees.h, and the levels' sums of
 * row_degrees.py. `leverage` is that of one observation. */
static void row_degrees(const regression *r, const absorption *a, const vec *leverage,
                        int frequency, vec *df, scratch *s) {
    const int k = r->k;
    const ptrdiff_t n = r->rows;
    vec *per_count = TAKE(s, vec, 5 * r->stride), *per_gap = per_count + r->stride;
    vec *influence = per_gap + r->stride, *paired = influence + r->stride;
    vec *by_level = paired + r->stride, *matrix = TAKE(s, vec, k * k + 1), threshold;
    for (int lane = 0; lane < LANES; lane++) threshold[lane] = hr_heavy_threshold(r->n[lane], k);
    const vec tolerance = bound_tolerance(threshold);
    const vec least = k > MOST_COLUMNS_FULLY_PAIRED ? tolerance / 2 : splat(0);
    for (ptrdiff_t i = 0; i < n; i++) {
        per_count[i] = frequency ? 1 / vmax(r->weights[i], splat(1)) : splat(1);
        per_gap[i] = 1 / (1 - leverage[i]);
    }
    for (int j = 0; j < k; j++) {
        vec light = {0}, lower = {0}, upper = {0}, exact = {0}, levels = {0};
        combine(column_of(r, j), r->stride, k - j, r->units + j * k + j, n, influence);
        for (ptrdiff_t i = 0; i < n; i++) { /* `all` sums over a row's observations */
            const vec square = influence[i] * influence[i], all = square * per_gap[i];
            const vec each = square * per_count[i], h = leverage[i];
            const vec heavy = keep((mask)(h > threshold), each), t = heavy * per_gap[i];
            const vec p = a->share[i] * a->share[i] * per_count[i], own = h - p;
            const mask has_pairs = (mask)(all > least);
            light = vfma(each - heavy, all, light);
            lower = vfma(heavy, square, lower);
            upper = vfma(heavy, all, upper);
            exact += choose(has_pairs, heavy * square - t * all * own * own, heavy * all);
            levels -= t * all * p * (h + own);
            paired[i] = keep(has_pairs, t);
            by_level[i] = t * a->share[i];
        }
        const mask settled = (mask)(upper - lower <= tolerance);
        if (any(~settled)) {
            gram(r->z, r->stride, k, paired, n, matrix);
            exact += inner(matrix, matrix, k * k);
        }
        for (const int32_t *start = a->levels->slot_start; *start < n; start++) {
            const ptrdiff_t first = start[0], rows = start[1] - first;
            const vec constant = inner(by_level + first, a->share + first, rows);
            set_all(matrix, k, splat(0));
            add_products(by_level + first, r->z + first, r->stride, k, rows, matrix);
            levels += 2 * inner(matrix, matrix, k) + constant * constant;
        }
        df[j] = 1 / (light + levels + choose(settled, upper, exact));
    }
}

/* The meat of HC0 to HC5, and `df` unless it is NULL. Returns where no row is near leverage one,
 * singletons apart. */
static mask row_meat(const regression *r, const absorption *a, hr_cov cov, int frequency, vec *meat,
                     vec *df, scratch *s) {
    vec *leverage = TAKE(s, vec, r->stride), *squares = TAKE(s, vec, r->stride), top = {0};
    const vec *e = column_of(r, r->k), rank = r->rank + a->levels->slots_used;
    squared_row_norms(r->z, r->stride, r->k, r->rows, leverage);
    for (ptrdiff_t i = 0; i < r->rows; i++) {
        leverage[i] = vfma(a->share[i], a->share[i], leverage[i]);
        if (frequency) leverage[i] /= vmax(r->weights[i], splat(1));
        top = vmax(top, leverage[i]);
    }
    const vec per_mean = r->n / rank;
    const vec cap = hc5_cap(vmax(top, one_where((mask)(a->n_singletons > 0))) * per_mean);
    const vec inflation = cov == HR_HC1 ? (r->n - a->n_singletons) / (r->n - rank) : splat(1);
    for (ptrdiff_t i = 0; i < r->rows; i++) {
        const vec adjusted =
            e[i] * row_multiplier(cov, 1 - leverage[i], leverage[i] * per_mean, cap);
        squares[i] = adjusted * adjusted * inflation;
        if (frequency) squares[i] /= vmax(r->weights[i], splat(1));
    }
    gram(r->z, r->stride, r->k, squares, r->rows, meat);
    if (df) row_degrees(r, a, leverage, frequency, df, s);
    return (mask)(top < 1 - HR_SMALL_LEVERAGE_GAP);
}

#endif
