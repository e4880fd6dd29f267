/* One window's sandwich meat and degrees of freedom. Every row's residual and leverage change from
 * one window to the next, so these take a pass over its rows, a vector of them at a time. */
#ifndef HR_WINDOW_MEAT_H
#define HR_WINDOW_MEAT_H

#include "window_solutions.h"

/* Scratch columns, `stride` apart. */
typedef struct {
    basis_rows basis;
    ptrdiff_t stride;
    double *z, *leverage, *inverse_gap;
    const double *roots;
} window_rows;

/* Sets z and the leverages, and leaves the whitened residuals in `terms`. */
INLINE void project_window(int width, const covered_rows *c, ptrdiff_t start, ptrdiff_t length,
                           const lane_solutions *s, int lane, window_rows *w) {
    const int k = width - 1;
    const ptrdiff_t from_stride = c->stride, stride = w->stride;
    const double *columns = c->columns + !s->intercept * from_stride + start, *roots = w->roots;
    double *z = w->z, *leverage = w->leverage, *residuals = w->basis.terms;
    double shift[MOST_NARROW_COLUMNS], basis[MOST_NARROW_COLUMNS][MOST_NARROW_COLUMNS];
    FOR_UNROLLED (int i = 0; i <= k; i++) {
        shift[i] = s->shift[i][lane];
        FOR_UNROLLED (int j = i; j <= k; j++) basis[i][j] = s->basis[i * width + j][lane];
    }
    for (ptrdiff_t row = 0; row < length; row += LANES) {
        vec x[MOST_NARROW_COLUMNS], root = load(roots + row), h = {0};
        if (row + LANES > length)
            root = keep((mask)(lane_numbers() < (double)(length - row)), root);
        FOR_UNROLLED (int j = 0; j <= k; j++)
            x[j] = (load(columns + j * from_stride + row) - shift[j]) * root;
        FOR_UNROLLED (int j = 0; j <= k; j++) {
            vec sum = j < k ? x[j] * basis[j][j] : x[j];
            FOR_UNROLLED (int i = 0; i < j; i++) sum = vfma(x[i], splat(basis[i][j]), sum);
            store(j < k ? z + j * stride + row : residuals + row, sum);
            if (j < k) h = vfma(sum, sum, h);
        }
        store(leverage + row, h);
    }
}

/* Adjusts and squares the residuals. Returns the largest leverage. */
INLINE double adjust_window(const row_rule *rule, int is_plain_hc3, window_rows *w) {
    double *terms = w->basis.terms, *leverage = w->leverage, *inverse_gap = w->inverse_gap;
    vec top = {0};
    for (ptrdiff_t row = 0, rows = w->basis.rows; row < rows; row += LANES) {
        vec h = load(leverage + row), factor = {0};
        mask alone;
        if (!is_plain_hc3) {
            factor = residual_factor(rule, load(w->roots + row), &h, &alone);
            store(leverage + row, h);
        }
        const vec inverse = 1 / (1 - h), e = load(terms + row) * (is_plain_hc3 ? inverse : factor);
        store(inverse_gap + row, inverse);
        store(terms + row, e * e);
        top = vmax(top, h);
    }
    return largest_lane(top);
}

static double top_leverage(const window_rows *w, int frequency) {
    vec top = {0};
    for (ptrdiff_t row = 0; row < w->basis.rows; row += LANES) {
        const vec share = frequency ? frequency_share(load(w->roots + row)) : splat(1);
        top = vmax(top, load(w->leverage + row) * share);
    }
    return largest_lane(top);
}

/* Sums the terms of a coefficient whose influence is `loading` times the last `count` of z. */
INLINE void sum_degree_terms(int count, int is_plain, const double *loading, int frequency,
                             double threshold, window_rows *w, degree_sums *out) {
    const ptrdiff_t stride = w->stride, rows = w->basis.rows;
    const double *z = w->z + (w->basis.k - count) * stride;
    const double *leverage = w->leverage, *inverse_gap = w->inverse_gap;
    double *terms = w->basis.terms;
    degree_sums sums = {0};
    for (ptrdiff_t row = 0; row < rows; row += LANES) {
        const vec h = load(leverage + row), inverse = load(inverse_gap + row);
        vec a = load(z + row) * loading[0];
        for (int j = 1; j < count; j++) a = vfma(load(z + j * stride + row), splat(loading[j]), a);
        const vec share = !is_plain && frequency ? frequency_share(load(w->roots + row)) : splat(1);
        store(terms + row, is_plain ? add_plain_degree_terms(&sums, a * a, h, inverse)
                                    : add_degree_terms(&sums, a * a, h, inverse, share, threshold));
    }
    *out = sums;
}

static void window_degrees(lane_solutions *s, int lane, int frequency, window_rows *w) {
    const int k = s->k;
    const double threshold = hr_heavy_threshold(s->n[lane], k);
    for (int j = 0; j < k; j++) {
        const int count = k - j;
        double loading[MOST_NARROW_COLUMNS], square = 0;
        degree_sums sums;
        for (int i = 0; i < count; i++) loading[i] = s->bread[j * (k + 1) + j + i][lane];
        for (int i = 0; i < count; i++) square += loading[i] * loading[i];
        const double scale = 1 / sqrt(square);
        for (int i = 0; i < count; i++) loading[i] *= scale;
        if (threshold > 0 || frequency)
            sum_degree_terms(count, 0, loading, frequency, threshold, w, &sums);
        else if (count > PANEL) sum_degree_terms(count, 1, loading, 0, 0, w, &sums);
        else WITH_COUNT(count, sum_degree_terms, 1, loading, 0, 0, w, &sums)
        s->df[j][lane] = finish_degrees(&sums, threshold, &w->basis);
    }
}

/* Sets a lane's meat and, if wanted, its degrees of freedom; or declines it, near leverage one. */
static void window_meat(const covered_rows *c, const double *roots, ptrdiff_t start, ptrdiff_t stop,
                        int frequency, const hr_fits *out, lane_solutions *s, int lane,
                        window_rows *w) {
    const int k = s->k;
    w->basis.rows = whole_steps(stop - start, LANES);
    w->roots = roots + start;
    WITH_WIDTH(k + 1, project_window, c, start, stop - start, s, lane, w)

    double top = out->cov == HR_HC5 ? top_leverage(w, frequency) : 0;
    if (out->cov == HR_HC3 && !frequency) top = adjust_window(NULL, 1, w);
    else {
        const row_rule rule = make_rule(out->cov, frequency, splat(s->n[lane]),
                                        splat(s->rank[lane]), splat(1), splat(top));
        top = adjust_window(&rule, 0, w);
    }
    const double least_gap = s->condition[lane] * (DBL_EPSILON / SHORTCUT_TOLERANCE);
    if (!(1 - top > MAX(HR_SMALL_LEVERAGE_GAP, least_gap))) {
        s->stands[lane] = 0;
        return;
    }
    weighted_gram(&w->basis);
    for (int i = 0; i < k; i++)
        for (int j = 0; j <= i; j++) s->meat[i * (k + 1) + j][lane] = w->basis.gram[i * k + j];
    if (out->df) window_degrees(s, lane, frequency, w);
}

#endif
