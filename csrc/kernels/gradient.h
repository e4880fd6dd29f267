/* Iterative refinement: X'We to about 28 digits, and the step that it implies.
 *
 * It reads a tile's own values, before they are shifted and weighed, so it can share any pass. */
#ifndef HR_GRADIENT_H
#define HR_GRADIENT_H

#include "solve.h"

/* Sums for the columns [1, X], and what gives a row's residual from [1, X, y]. */
typedef struct {
    int p, precise; /* precise: the low parts of slopes and residuals count too */
    double bound;   /* the anchor of a whitened residual */
    double *slopes, *slopes_low, *anchors;
    extended *sums;
    double *ones, *high, *low; /* by row: 1, and the parts of w e */
    vec rss;
} gradient_sums;

static gradient_sums open_gradient(const tile *t, hr_solution s) {
    const hr_summary *summary = s.summary;
    const int p = t->source->n_columns - 1, k = (int)summary->k, skip = !summary->intercept;
    const double *minus_coef = s.basis + (ptrdiff_t)k * (k + 1);
    gradient_sums g = {.p = p, .precise = summary->thorough || summary->last_step < INFINITY};
    g.ones = align_to_line(t->work + SPARE_ROWS * round_up(p + 2, 8) + 8);
    g.high = g.ones + t->shape.stride;
    g.low = g.high + t->shape.stride;
    g.sums = (extended *)(g.low + t->shape.stride);
    g.slopes = (double *)(g.sums + p + 1);
    g.slopes_low = g.slopes + p + 2;
    g.anchors = g.slopes_low + p + 2;
    for (int row = 0; row < t->capacity; row += LANES) store(g.ones + row, splat(1));

    extended constant = skip ? extend(0, 0) : extend(minus_coef[0], -s.low[0]);
    for (int c = 1; c <= p + 1; c++) {
        const int j = c - skip;
        g.slopes[c] = minus_coef[j];
        g.slopes_low[c] = j < k ? -s.low[j] : 0;
        extended slope = extend(g.slopes[c], g.slopes_low[c]);
        constant = extended_add(constant, extended_multiply(slope, extend(-s.shift[j], 0)));
    }
    g.slopes[0] = constant.high[0];
    g.slopes_low[0] = constant.low[0];
    for (int c = 0; c <= p + 1; c++) { /* both bounds are Cauchy's inequality */
        const double norm = c ? s.norms[c - skip] : summary->root_weight;
        g.bound += ANCHOR_FACTOR * fabs(g.slopes[c]) * norm;
        if (c > p) break;
        g.anchors[c] = ANCHOR_FACTOR * norm * (summary->residual + summary->noise);
        g.sums[c] = extend(g.anchors[c], 0);
    }
    return g;
}

/* Sets w e in `count` vectors of rows; zero in those left out. Returns whether any is not finite.
 */
INLINE int weigh_residuals(int count, int precise, const tile *t, gradient_sums *g,
                           ptrdiff_t first) {
    const double *witness = t->source->witness ? t->values[t->source->witness] + first : NULL;
    double *high = g->high + first, *low = g->low + first; /* at first, w and the anchors */
    extended e[SCREENED];
    FOR_UNROLLED (int d = 0; d < count; d++) {
        const vec w = weights_at(t, (int)first + d * LANES);
        e[d] = (extended){rough_inverse_root(w) * g->bound, splat(g->slopes_low[0])};
        store(high + d * LANES, w);
        store(low + d * LANES, e[d].high);
        add_anchored(e + d, splat(1), splat(g->slopes[0]));
    }
    for (ptrdiff_t c = 1; c <= g->p + 1; c++) {
        const vec slope = splat(g->slopes[c]);
        FOR_UNROLLED (int d = 0; d < count; d++) {
            const vec x = load_once(t->values[c] + first + d * LANES);
            add_anchored(e + d, x, slope);
            if (precise) e[d].low = vfma(x, splat(g->slopes_low[c]), e[d].low);
        }
    }
    vec squares[SCREENED], total = {0}, probe = {0};
    FOR_UNROLLED (int d = 0; d < count; d++) {
        const extended residual = exact_sum(e[d].high - load(low + d * LANES), e[d].low);
        e[d] = extended_multiply(residual, (extended){load(high + d * LANES), splat(0)});
        total += squares[d] = e[d].high * residual.high;
        store(high + d * LANES, e[d].high);
        if (precise) store(low + d * LANES, e[d].low);
        if (witness) probe += load(witness + d * LANES) * 0.0;
    }
    if (__builtin_expect(all_below(total + probe, splat(INFINITY)), 1)) {
        g->rss += total;
        return 0;
    }
    FOR_UNROLLED (int d = 0; d < count; d++) {
        const mask valid =
            ~is_nan((witness ? squares[d] + load(witness + d * LANES) : squares[d]) * 0.0);
        store(high + d * LANES, keep(valid, load(high + d * LANES)));
        store(low + d * LANES, keep(valid, load(low + d * LANES)));
        g->rss += keep(valid, squares[d]);
    }
    return 1;
}

INLINE int weigh_all_residuals(int precise, tile *t, gradient_sums *g) {
    int spoilt = 0, row = 0;
    for (; row + SCREENED * LANES <= t->shape.rows; row += SCREENED * LANES) {
        if (row % 64 == 0) prefetch_step(&t->ahead);
        spoilt |= weigh_residuals(SCREENED, precise, t, g, row);
    }
    if ((int)DEPTH < SCREENED && row < t->shape.rows)
        spoilt |= weigh_residuals(DEPTH, precise, t, g, row);
    return spoilt;
}

INLINE void add_gradient_columns(int count, int precise, int spoilt, tile *t, gradient_sums *g,
                                 int first) {
    const double *columns[PANEL], *high = g->high, *low = g->low;
    extended sums[PANEL];
    FOR_UNROLLED (int j = 0; j < count; j++) {
        columns[j] = first + j ? t->values[first + j] : g->ones;
        sums[j] = g->sums[first + j];
    }
    prefetch_step(&t->ahead);
    for (ptrdiff_t row = 0, end = t->shape.rows; row < end; row += LANES) {
        const vec weighted = load_once(high + row);
        FOR_UNROLLED (int j = 0; j < count; j++) {
            vec x = load_once(columns[j] + row);
            if (spoilt) x = keep((mask)(weighted != 0), x);
            add_anchored(sums + j, x, weighted);
            if (precise) sums[j].low = vfma(x, load(low + row), sums[j].low);
        }
    }
    FOR_UNROLLED (int j = 0; j < count; j++)
        g->sums[first + j] = exact_sum(sums[j].high, sums[j].low);
}

/* Adds a tile that has been read, and not yet weighed. */
static void add_to_gradient(tile *t, gradient_sums *g) {
    const int spoilt = g->precise ? weigh_all_residuals(1, t, g) : weigh_all_residuals(0, t, g);
    for (int first = 0, count; first <= g->p; first += count) {
        const int left = g->p + 1 - first;
        count = left == PANEL + 1 || left == PANEL + 2 ? 3 : MIN(PANEL, left); /* few would idle */
        if (g->precise) WITH_COUNT(count, add_gradient_columns, 1, 1, t, g, first)
        else if (spoilt) WITH_COUNT(count, add_gradient_columns, 0, 1, t, g, first)
        else WITH_COUNT(count, add_gradient_columns, 0, 0, t, g, first)
    }
}

static extended column_total(const gradient_sums *g, int c) {
    const vec high = g->sums[c].high - g->anchors[c]; /* on one grid, so their sum is exact */
    return exact_sum(splat(sum_lanes(high)), splat(sum_lanes(g->sums[c].low)));
}

/* Writes the state, for the shifted columns. */
static void close_gradient(const tile *t, const gradient_sums *g, hr_solution s, double *gradient) {
    const int k = (int)s.summary->k, skip = !s.summary->intercept;
    const extended of_ones = column_total(g, 0);
    *(hr_tally *)gradient = *t->tally;
    ((hr_tally *)gradient)->witness = sum_lanes(g->rss);
    for (int j = 0; j < k; j++) {
        extended sum = extended_add(column_total(g, j + skip),
                                    extended_multiply(of_ones, extend(-s.shift[j], 0)));
        gradient[HR_TALLY_SIZE + j] = sum.high[0];
        gradient[HR_TALLY_SIZE + k + j] = sum.low[0];
    }
}

static void gradient_pass(const hr_rows *source, int64_t start, int64_t stop,
                          const double *solution, double *gradient, double *work) {
    const hr_solution s = open_solution(solution);
    tile t;
    open_tiles(&t, source, start, stop, (hr_tally *)gradient, work);
    gradient_sums g = open_gradient(&t, s);
    while (next_tile(&t, NULL)) add_to_gradient(&t, &g);
    close_gradient(&t, &g, s, gradient);
}

static void merge_gradients(int k, double *into, const double *other) {
    merge_tallies((hr_tally *)into, (const hr_tally *)other);
    into += HR_TALLY_SIZE, other += HR_TALLY_SIZE;
    for (int j = 0; j < k; j++) {
        extended sum = extended_add(extend(into[j], into[k + j]), extend(other[j], other[k + j]));
        into[j] = sum.high[0];
        into[k + j] = sum.low[0];
    }
}

/* Adds (R'R)^-1 X'We to the coefficients. Refinement ends once the steps stop shrinking. */
static void refine(double *solution, const double *gradient, double *work) {
    const hr_solution s = open_solution(solution);
    hr_summary *summary = s.summary;
    const ptrdiff_t k = (ptrdiff_t)summary->k;
    const double *parts = gradient + HR_TALLY_SIZE;
    double *step = work, *total = work + k, *minus_coef = s.basis + k * (k + 1), explained = 0;
    for (ptrdiff_t j = 0; j < k; j++) step[j] = 0, total[j] = parts[j] + parts[k + j];
    for (ptrdiff_t j = 0; j < k; j++) {
        const double *column = s.basis + j * (k + 1), effect = dot(column, total, j + 1);
        for (ptrdiff_t i = 0; i <= j; i++) step[i] += column[i] * effect;
        explained += effect * effect;
    }
    for (ptrdiff_t j = 0; j < k; j++) {
        extended sum = exact_sum(splat(-minus_coef[j]), splat(s.low[j] + step[j]));
        minus_coef[j] = -sum.high[0];
        s.low[j] = sum.low[0];
    }
    set_coefficients(s);
    if (summary->rss > 0) summary->rss = MAX(((const hr_tally *)gradient)->witness - explained, 0);

    const double size = sqrt(explained);
    const vec left = error_after_step(splat(size), splat(summary->condition), (double)k);
    summary->error = size < 0.25 * summary->last_step ? left[0] : 0;
    summary->last_step = size;
    summary->inexact = is_inexact(solution, NULL);
}

#endif
