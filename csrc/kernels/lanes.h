/* Many tiny fits at once, one to a vector lane, by modified Gram-Schmidt.
 *
 * This is only a shortcut. It declines any fit that is near one of the decisions of solve.h or
 * sandwich.h (rank, leverage one, range), and fit_one then takes that fit. */
#ifndef HR_LANES_H
#define HR_LANES_H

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

/* Overwrites U with its inverse, whose column k is then minus the shifted coefficients.
 * Returns the lanes that are far from every decision. */
static mask invert_lanes(lanes *l) {
    const int k = l->k;
    mask fine = (mask)(l->n > (double)k) & (mask)(l->top < 1 - HR_SMALL_LEVERAGE_GAP);
    vec offset = splat(1), inflation = {0}, terms = {0};
    for (int j = 0; j <= k; j++) {
        l->norms[j] = l->squares[j];
        for (int i = 0; i < j; i++) l->norms[j] += l->u[i][j] * l->u[i][j] * l->squares[i];
        fine &= (mask)(l->squares[j] > 1e-60) & (mask)(l->norms[j] < 1e60);
        offset = vmax(offset, l->shift[j] * l->shift[j] * l->sum_weights / l->norms[j]);
    }
    for (int j = 0; j <= k; j++) {
        l->u[j][j] = splat(1);
        for (int i = 0; i < j; i++) {
            vec sum = l->u[i][j];
            for (int c = i + 1; c < j; c++) sum = vfma(l->u[i][c], l->u[c][j], sum);
            l->u[i][j] = -sum;
        }
    }
    for (int i = 0; i <= k; i++) {
        vec variance = {0};
        for (int j = i; j < k; j++)
            variance = vfma(l->u[i][j] * l->u[i][j], l->inverse[j], variance);
        inflation = vmax(inflation, variance * l->norms[i]);
        terms = vfma(l->u[i][k] * l->u[i][k], l->norms[i], terms);
    }
    l->condition = vsqrt(inflation);
    l->error = solving_error(vsqrt(terms), l->condition, vsqrt(l->squares[k]));
    if (!l->intercept)
        fine &= (mask)(l->ones_left < 1e-28 * l->sum_weights) |
                (mask)(l->ones_left > 1e-16 * l->sum_weights);
    /* The rank rule's noise is far below every pivot, and far below the residuals. */
    return fine & (mask)(inflation * offset < 1e20) & (mask)(terms * offset < 1e22 * l->squares[k]);
}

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

INLINE void write_lanes(double *out, ptrdiff_t stride, int count, vec values) {
    for (int lane = 0; lane < count; lane++) out[lane * stride] = values[lane];
}

/* The covariance of coefficients i and `other`; for unit variance if it is not `robust`. */
INLINE vec covariance_lanes(const lanes *l, int robust, int i, int other) {
    vec total = {0};
    for (int j = robust ? other : i; j < l->k; j++) {
        vec product = robust ? splat(0) : l->u[i][j] * l->inverse[j];
        for (int c = i; robust && c < l->k; c++) product = vfma(l->meat[j][c], l->u[i][c], product);
        total = vfma(product, l->u[other][j], total);
    }
    return total;
}

static mask inexact_lanes(const lanes *l, const vec *lengths, const vec *se, mask thorough) {
    const vec residual = vsqrt(l->squares[l->k]), sigma = residual / vsqrt(l->n - (double)l->k);
    mask inexact = {0};
    for (int i = 0; i < l->k; i++)
        inexact |= needs_refinement(l->error, residual, lengths[i], l->u[i][l->k],
                                    vmin(se[i], sigma * lengths[i]), thorough);
    return inexact;
}

/* Writes `count` fits from `first` on. Returns the lanes whose results stand. */
static mask finish_lanes(lanes *l, const tile *t, const ptrdiff_t *offset, double job_rows,
                         const hr_fits *out, ptrdiff_t first, int count) {
    const int k = l->k, robust = out->cov >= HR_HC0;
    mask fine = invert_lanes(l);
    for (int j = 0; j <= k; j++) { /* U^-1 becomes the bread */
        l->shifted_first[j] = l->u[0][j];
        for (int i = 1; l->intercept && i <= j; i++)
            l->u[0][j] = vfma(-l->shift[i], l->u[i][j], l->u[0][j]);
    }
    vec lengths[LANE_COLUMNS], se[LANE_COLUMNS];
    for (int i = 0; i < k; i++) {
        lengths[i] = vsqrt(covariance_lanes(l, 0, i, i));
        se[i] = robust ? vsqrt(covariance_lanes(l, 1, i, i)) : splat(INFINITY);
    }
    const mask thorough = is_thorough(l->n, job_rows),
               inexact = fine & inexact_lanes(l, lengths, se, thorough);
    if (any(inexact)) {
        refine_lanes(l, t, offset, inexact);
        fine &= ~inexact_lanes(l, lengths, se, thorough);
    }
    const vec rss = l->squares[k], variance = rss / (l->n - (double)k), sigma = vsqrt(variance);
    const vec scale = robust ? splat(1) : out->cov == HR_NONE ? splat(NAN) : variance;
    for (int i = 0; i < k; i++) {
        fine &= (mask)(se[i] > 1e-3 * sigma * lengths[i]);
        write_lanes(out->coef + first * k + i, k, count, -l->u[i][k]);
        write_lanes(out->se + first * k + i, k, count, robust ? se[i] : vsqrt(scale) * lengths[i]);
        for (int other = 0; out->vcov && other <= i; other++) {
            const vec entry = scale * covariance_lanes(l, robust, i, other);
            write_lanes(out->vcov + (first * k + i) * k + other, k * k, count, entry);
            write_lanes(out->vcov + (first * k + other) * k + i, k * k, count, entry);
        }
    }
    mask constant = l->intercept ? (mask){0} - 1 : (mask)(l->ones_left < 1e-28 * l->sum_weights);
    const vec statistics[HR_N_STATISTICS] = {l->n,
                                             splat(0),
                                             splat((double)k),
                                             rss,
                                             choose(constant, l->centred_tss, l->norms[k]),
                                             keep(constant, splat(1)),
                                             l->sum_weights};
    for (int i = 0; i < HR_N_STATISTICS; i++)
        write_lanes(out->statistics + i * out->count + first, 1, count, statistics[i]);
    memset(out->status + first, HR_OK, (size_t)count);
    return fine;
}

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

/* Fits `count` small neighbouring groups. Returns the lanes whose results stand. */
static mask fit_lanes(tile *t, const int64_t *offsets, ptrdiff_t first, int count,
                      const hr_fits *out) {
    const int m = t->source->n_columns + 1;
    ptrdiff_t offset[LANES] = {0};
    vec length = {0};
    lanes l;
    l.rows = 0;
    l.intercept = out->intercept;
    l.k = m - 2 + out->intercept;
    l.root = (vec *)align_to_line(t->work);
    l.spare = l.root + LANE_ROWS;
    l.a = l.spare + 3 * LANE_ROWS;
    offsets += first;
    for (int lane = 0; lane < count; lane++) {
        offset[lane] = (offsets[lane] - offsets[0]) * (ptrdiff_t)sizeof(double);
        length[lane] = (double)(offsets[lane + 1] - offsets[lane]);
        l.rows = MAX(l.rows, round_up((int)length[lane], 2));
    }
    if (l.rows == 0) return (mask){0};
    t->row = offsets[0];
    clear_tally(t->tally);
    fill_tile(t, (int)(offsets[count] - offsets[0]));
    screen_tile(t, NULL);
    if (t->tally->first_bad >= 0 || (t->has_missing && t->source->frequency)) return (mask){0};

    WITH_WIDTH(m, sweep_lanes, &l, t, offset, length, out->cov)
    mask fine = finish_lanes(&l, t, offset, (double)offsets[out->count - first], out, first, count);
    if (out->df)
        WITH_WIDTH(m, degrees_lanes, &l, t->source->frequency, out->df + first * l.k, count)
    for (int lane = 0; t->has_missing && lane < count; lane++) {
        int missing = 0;
        for (int64_t row = offsets[lane]; row < offsets[lane + 1]; row++)
            missing += isnan(t->missing[row - offsets[0]]) != 0;
        out->statistics[HR_N_MISSING * out->count + first + lane] = missing;
    }
    return fine;
}

static size_t single_work_size(const hr_rows *source, size_t longest) {
    return fit_work_size(source) + (longest ? profile_work_size(source->n_columns, longest) : 0);
}

static size_t fits_work_size(const hr_rows *source, size_t longest) {
    size_t lane_size =
        tile_size(source, LANE_CAPACITY) + 8 + (LANE_COLUMNS + 4) * LANE_ROWS * LANES;
    return single_work_size(source, longest) + (source->n_columns < LANE_COLUMNS ? lane_size : 0);
}

static void fit_groups(const hr_rows *source, const int64_t *offsets, ptrdiff_t first,
                       ptrdiff_t last, const hr_fits *out, double *work) {
    const int narrow = source->n_columns < LANE_COLUMNS;
    hr_tally tally;
    tile t;
    if (narrow) {
        open_tiles_of(LANE_CAPACITY, &t, source, 0, offsets[last], &tally,
                      work + single_work_size(source, out->longest));
        t.always_copy = 1; /* a lane reads on past its group, as far as the longest one */
    }
    for (ptrdiff_t g = first; g < last;) {
        int count = 0;
        while (narrow && count < LANES && g + count < last &&
               offsets[g + count + 1] - offsets[g + count] <= LANE_ROWS)
            count++;
        mask done = count ? fit_lanes(&t, offsets, g, count, out) : (mask){0};
        for (int lane = 0; lane < MAX(count, 1); lane++, g++)
            if (!done[lane]) fit_one(source, offsets, g, out, work);
    }
}

#endif
