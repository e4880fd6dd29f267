/* Many tiny fits at once, one to a vector lane, by modified Gram-Schmidt.
 *
 * This is only a shortcut. It declines any fit that is near one of the decisions of solve.h or
 * sandwich.h (rank, leverage one, range), and fit_one then takes that fit. */
#ifndef HR_LANES_H
#define HR_LANES_H

#include "lane_degrees.h"
#include "lane_refinement.h"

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
