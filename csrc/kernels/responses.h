/* Many responses on one factored design: each tile of z serves them all.
 *
 * The first pass gives z'y. The second gives the residuals, and z'e, which corrects the first. An
 * ill-conditioned design's z is computed in extended precision, so its condition costs no digit.
 * A close fit may need a third pass, whose residuals are exact. */
#ifndef HR_RESPONSES_H
#define HR_RESPONSES_H

#include "fit.h"

/* The products run on the transpose, with responses along the lanes and a column to a row. */
enum { RESPONSE_ROWS = 32, WIDTH = HR_RESPONSE_BLOCK };

#define WELL_CONDITIONED 4.0
/* The errors come from residuals before the correction, so it must be this small beside them. */
#define LARGEST_STEP 1e-9

static size_t responses_work_size(const hr_rows *source) {
    size_t k = (size_t)source->n_columns;
    return tile_size(source, RESPONSE_ROWS) + 8 + 2 * k * tile_stride(RESPONSE_ROWS) +
           RESPONSE_ROWS * WIDTH;
}

/* As project_tile, with each entry of z right to its last bit. */
static double *project_exactly(tile *t, hr_solution s) {
    const ptrdiff_t k = (ptrdiff_t)s.summary->k, skip = !s.summary->intercept;
    extended *x = (extended *)align_to_line(t->work);
    screen_tile(t, NULL);
    for (int row = 0; row < t->shape.rows; row += LANES) {
        const vec root = load(t->root + row);
        for (ptrdiff_t j = 0; j < k; j++) {
            const double *column = s.basis + j * (k + 1);
            extended z = extend(0, 0);
            x[j] = exact_sum(j + skip ? load(t->values[j + skip] + row) : splat(1),
                             splat(-s.shift[j]));
            for (ptrdiff_t i = 0; i <= j; i++)
                z = extended_add(z, extended_multiply(x[i], extend(column[i], 0)));
            store(slot(t, j + skip) + row, keep((mask)(root > 0), (z.high + z.low) * root));
        }
    }
    return finish_tile(t) ? slot(t, skip) : NULL;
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

/* Column i of `e` = root[i] (origin - row i of a block of responses); unweighted, given `coef`. */
static void read_responses(tile *t, const hr_responses *y, int first, int padded, double *e) {
    const int count = MIN(WIDTH, y->count - first);
    const char *start = y->data + t->row * y->row_stride + first * y->stride;
    for (int i = 0; i < t->n; i++, e += WIDTH) {
        const char *row = start + i * y->row_stride;
        const vec root = splat(y->coef ? t->root[i] > 0 : t->root[i]);
        const mask present = ~is_nan(splat(t->has_missing ? t->missing[i] : 0));
        prefetch_step(&t->ahead);
        for (int j = 0; y->stride == sizeof(double) && i + 3 < t->n && j < count; j += 8)
            __builtin_prefetch(row + 3 * y->row_stride + 8 * j);
        if (y->stride != sizeof(double) || count < padded) {
            fill(e + count, padded - count, 0);
            convert(HR_FLOAT64, row, y->stride, count, e);
            row = (const char *)e;
        }
        for (int j = 0; j < padded; j += LANES)
            store(e + j, keep(present, (load(y->origin + first + j) - load(row + 8 * j)) * root));
    }
}

/* Takes -y in `e`, and leaves root (x'coef - y), from anchored sums; see gradient.h. */
static void exact_residuals(const tile *t, const double *x_rows, ptrdiff_t k, const double *coef,
                            int padded, double *e) {
    for (int i = 0; i < t->n; i++, e += WIDTH, x_rows += k) {
        const double root = t->root[i], scale = root > 0 ? ANCHOR_FACTOR / root : 0;
        for (int j = 0; j < padded; j += SCREENED * LANES) {
            extended sum[SCREENED];
            FOR_UNROLLED (int d = 0; d < SCREENED; d++) {
                sum[d] = (extended){load(coef + k * WIDTH + j + d * LANES) * scale, splat(0)};
                add_anchored(sum + d, load(e + j + d * LANES), splat(1));
            }
            for (ptrdiff_t c = 0; root > 0 && c < k; c++)
                FOR_UNROLLED (int d = 0; d < SCREENED; d++)
                    add_anchored(sum + d, load_once(coef + c * WIDTH + j + d * LANES),
                                 splat(x_rows[c]));
            FOR_UNROLLED (int d = 0; d < SCREENED; d++) {
                const vec anchor = load(coef + k * WIDTH + j + d * LANES) * scale;
                store(e + j + d * LANES, ((sum[d].high - anchor) + sum[d].low) * root);
            }
        }
    }
}

/* Squares `e` in place, and adds its sums of squares to `totals`. */
static void square_residuals(tile *t, int padded, double *e, double *totals) {
    for (int j = 0; j < padded; j += STRIP) {
        vec squares[DEPTH] = {{0}};
        prefetch_step(&t->ahead);
        for (int i = 0; i < t->n; i++)
            FOR_UNROLLED (int d = 0; d < DEPTH; d++) {
                vec value = load(e + i * WIDTH + j + d * LANES);
                store(e + i * WIDTH + j + d * LANES, value * value);
                squares[d] += value * value;
            }
        FOR_UNROLLED (int d = 0; d < DEPTH; d++)
            store(totals + j + d * LANES, load(totals + j + d * LANES) + squares[d]);
    }
}

static void responses_pass(const hr_rows *source, const hr_responses *y, int64_t start,
                           int64_t stop, const double *solution, hr_cov cov, double top_leverage,
                           double *state, double *work) {
    const hr_solution s = open_solution(solution);
    const row_rule rule = solution_rule(cov, source, s, top_leverage);
    const int k = (int)s.summary->k;
    tile t;
    memset(state, 0, sizeof(double) * hr_responses_size(k, y->count));
    open_tiles_of(RESPONSE_ROWS, &t, source, start, stop, (hr_tally *)state, work);
    t.shape.blas = NULL;
    const ptrdiff_t stride = t.shape.stride;
    double *shares = align_to_line(t.work), *z_rows = shares + k * stride, *e = z_rows + k * stride;
    while (read_tile(&t)) {
        for (ptrdiff_t j = 0, skip = !s.summary->intercept; y->coef && j < k; j++)
            for (ptrdiff_t i = 0; i < t.n; i++)
                z_rows[i * k + j] = j + skip ? t.values[j + skip][i] : 1;
        const double *z = s.summary->condition > WELL_CONDITIONED ? project_exactly(&t, s)
                                                                  : project_tile(&t, s, t.spare);
        if (z == NULL) break;
        for (int64_t row = t.row + t.n; y->stride == 8 && row < MIN(stop, t.row + 2 * t.n); row++)
            prefetch_add(&t.ahead, y->data + row * y->row_stride, 8 * y->count);
        if (cov >= HR_HC0) variance_shares(&t, z, s, &rule, shares);
        for (ptrdiff_t i = 0; y->effects && i < t.n; i++)
            for (ptrdiff_t j = 0; j < k; j++) z_rows[i * k + j] = z[j * stride + i];
        for (ptrdiff_t first = 0; first < y->count; first += WIDTH) {
            tile_shape across = {round_up((int)MIN(WIDTH, y->count - first), STRIP), WIDTH,
                                 &t.ahead, NULL};
            double *sums = state + HR_TALLY_SIZE + first * (2 * k + 1);
            if (y->coef) across.rows = round_up(across.rows, SCREENED * LANES);
            read_responses(&t, y, (int)first, across.rows, e);
            if (y->coef) exact_residuals(&t, z_rows, k, y->coef + first * (k + 1), across.rows, e);
            if (y->effects) add_product(&across, y->effects + first * k, k, z_rows, k, e, t.n);
            add_product(&across, e, t.n, z, stride, sums, k);
            if (y->effects) square_residuals(&t, across.rows, e, sums + 2 * k * WIDTH);
            if (cov >= HR_HC0) add_product(&across, e, t.n, shares, stride, sums + k * WIDTH, k);
        }
    }
}

static void mark_inexact(const double *solution, ptrdiff_t count, double job_rows,
                         const double *norms, const double *coef, const double *se,
                         uint8_t *inexact) {
    const hr_solution s = open_solution(solution);
    const ptrdiff_t k = (ptrdiff_t)s.summary->k;
    const vec condition = splat(s.summary->condition);
    const mask thorough = is_thorough(splat(s.summary->n), job_rows);
    /* A thorough job is judged as its single fits would be. */
    const vec of_z = choose((mask)(condition > WELL_CONDITIONED) & ~thorough, splat(1), condition);
    for (ptrdiff_t i = 0; i < count; i++) {
        const vec whole = splat(norms[i]), residual = splat(norms[count + i]),
                  step = splat(norms[2 * count + i]);
        const vec error = solving_error(of_z * whole, of_z, residual) +
                          error_after_step(step, condition, (double)k);
        mask wanting = (mask)(step > LARGEST_STEP * residual);
        for (ptrdiff_t j = 0; j < k; j++)
            wanting |= needs_refinement(error, residual, splat(s.lengths[j]),
                                        splat(coef[i * k + j]), splat(se[i * k + j]), thorough);
        inexact[i] = (uint8_t)any(wanting);
    }
}

#endif
