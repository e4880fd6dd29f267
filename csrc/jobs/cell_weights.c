/* One response to a vector lane, by corrected normal equations in the design's orthonormal basis.
 *
 * Only the weights can make those equations ill-conditioned. This is a shortcut: it declines a
 * response if they do, or if it is near one of the decisions of solve.h or sandwich.h. */
#include "cell_weights.h"

#include "../kernels/degrees.h"
#include "../kernels/meat.h"

#define MOST_CONDITION 1e5         /* of a Gram matrix, by the product of traces */
#define LEAST_RESIDUAL_SHARE 1e-20 /* of the response's sum of squares */
#define LEAST_VARIANCE_RATIO 1e-6  /* of a robust variance to the classical one */
#define LEAST_SQUARES 1e-60
#define MOST_SQUARES 1e60
enum { BLOCK = 8, FETCHED_AHEAD = 2 * LANES };

/* Symmetric matrices are k by k, and `packed` holds one triangle. */
typedef struct {
    const hr_shared_design *design;
    int k, n_pairs;
    vec *w, *e, *leverage, *terms; /* by row */
    vec *packed, *effects, *inverse, *filling, *influence, *product;
    vec n, n_missing, sum_weights, mean, tss, rss;
    mask fine;
} responses;

INLINE void sum_columns(int count, const double *a, ptrdiff_t n, int width, const vec *v,
                        vec *out) {
    vec sums[BLOCK] = {{0}};
    for (ptrdiff_t i = 0; i < n; i++, a += width) {
        const vec value = load_once(v + i);
        FOR_UNROLLED (int j = 0; j < count; j++) sums[j] = vfma(splat(a[j]), value, sums[j]);
    }
    FOR_UNROLLED (int j = 0; j < count; j++) out[j] = sums[j];
}

/* out = A'v, for A row-major. */
static void times_transpose(const double *a, ptrdiff_t n, int width, const vec *v, vec *out) {
    for (int j = 0; j < width; j += BLOCK)
        FOR_UNROLLED (int count = 1; count <= BLOCK; count++)
            if (count == MIN(BLOCK, width - j)) sum_columns(count, a + j, n, width, v, out + j);
}

INLINE void sum_rows(int count, const double *a, int width, const vec *v, vec *out) {
    vec sums[BLOCK] = {{0}};
    for (int j = 0; j < width; j++) {
        const vec value = load_once(v + j);
        FOR_UNROLLED (int i = 0; i < count; i++)
            sums[i] = vfma(splat(a[i * width + j]), value, sums[i]);
    }
    FOR_UNROLLED (int i = 0; i < count; i++) out[i] = sums[i];
}

/* out = A v. */
static void times(const double *a, ptrdiff_t n, int width, const vec *v, vec *out) {
    ptrdiff_t i = 0;
    for (; i + BLOCK <= n; i += BLOCK) sum_rows(BLOCK, a + i * width, width, v, out + i);
    for (; i < n; i++) sum_rows(1, a + i * width, width, v, out + i);
}

INLINE vec lane_dot(const vec *a, const vec *b, int n) {
    vec sum = {0};
    for (int i = 0; i < n; i++) sum = vfma(a[i], b[i], sum);
    return sum;
}

/* out = the sum over rows of v zz'. */
static void gram_of(responses *r, const vec *v, vec *out) {
    times_transpose(r->design->products, r->design->n, r->n_pairs, v, r->packed);
    for (int i = 0, pair = 0; i < r->k; i++)
        for (int j = i; j < r->k; j++) out[i * r->k + j] = out[j * r->k + i] = r->packed[pair++];
}

/* r->product = A B, for symmetric B. */
static void multiply(responses *r, const vec *a, const vec *b) {
    const int k = r->k;
    for (int i = 0; i < k; i++)
        for (int j = 0; j < k; j++) r->product[i * k + j] = lane_dot(a + i * k, b + j * k, k);
}

/* Lanes past `count` repeat the last response. */
INLINE vec read_cells(const hr_cells *cells, int64_t row, ptrdiff_t first, int count) {
    const char *start = cells->data + row * cells->row_stride + first * cells->stride;
    if (cells->stride == sizeof(double) && count == LANES) {
        __builtin_prefetch(start + FETCHED_AHEAD * sizeof(double), 0, 2);
        return load(start);
    }
    double values[LANES];
    memcpy(values, start, sizeof(double));
    if (cells->stride == 0) return splat(values[0]);
    FOR_UNROLLED (int lane = 1; lane < LANES; lane++)
        memcpy(values + lane, start + MIN(lane, count - 1) * cells->stride, sizeof(double));
    return load(values);
}

/* Leaves the weights in w, with zero in the gaps, and the centred responses in e. */
static void read_responses(responses *r, ptrdiff_t first, int count) {
    const hr_shared_design design = *r->design;
    vec n = {0}, n_missing = {0}, sum_weights = {0}, total = {0}, least = {0}, tss = {0};
    for (ptrdiff_t i = 0; i < design.n; i++) {
        vec y = read_cells(&design.y, design.rows[i], first, count);
        vec w = read_cells(&design.weights, design.rows[i], first, count);
        const mask missing = is_nan(y) | is_nan(w);
        r->w[i] = w = keep(~missing, w);
        r->e[i] = y = keep((mask)(w > 0), y);
        n += keep((mask)(w > 0), splat(1));
        n_missing += keep(missing, splat(1));
        least = vmin(least, w);
        sum_weights += w;
        total = vfma(w, y, total);
    }
    const vec mean = total / sum_weights;
    for (ptrdiff_t i = 0; i < design.n; i++) {
        const vec y = r->e[i] -= mean;
        r->terms[i] = r->w[i] * y;
        tss = vfma(r->terms[i], y, tss);
    }
    r->n = n, r->n_missing = n_missing, r->sum_weights = sum_weights, r->mean = mean, r->tss = tss;
    r->fine = (mask)(least >= 0) & (mask)(n > (double)r->k) & (mask)(sum_weights > LEAST_SQUARES) &
              (mask)(sum_weights < MOST_SQUARES);
}

/* Inverts the Gram matrix in place, by sweeping each pivot. */
static void invert_gram(responses *r) {
    const int k = r->k;
    vec *a = r->inverse, trace = {0}, inverse_trace = {0};
    gram_of(r, r->w, a);
    for (int j = 0; j < k; j++) trace += a[j * k + j];
    for (int p = 0; p < k; p++) {
        const vec scale = 1 / a[p * k + p];
        r->fine &= (mask)(scale > 0);
        a[p * k + p] = splat(1);
        for (int j = 0; j < k; j++) a[p * k + j] *= scale;
        for (int i = 0; i < k; i++) {
            if (i == p) continue;
            const vec gain = -a[i * k + p];
            a[i * k + p] = splat(0);
            for (int j = 0; j < k; j++) a[i * k + j] = vfma(gain, a[p * k + j], a[i * k + j]);
        }
    }
    for (int j = 0; j < k; j++) inverse_trace += a[j * k + j];
    r->fine &= (mask)(trace * inverse_trace < MOST_CONDITION);
}

/* Adds the regression of e, which `terms` holds times w, to the effects. */
static void add_step(responses *r) {
    times_transpose(r->design->z, r->design->n, r->k, r->terms, r->packed);
    for (int j = 0; j < r->k; j++)
        r->effects[j] += lane_dot(r->inverse + j * r->k, r->packed, r->k);
}

/* Leaves the residuals in e, and w e in `terms`. */
static void solve_effects(responses *r) {
    vec rss = {0};
    memset(r->effects, 0, sizeof(vec) * r->k);
    add_step(r);
    times(r->design->z, r->design->n, r->k, r->effects, r->terms);
    for (ptrdiff_t i = 0; i < r->design->n; i++) {
        const vec e = r->e[i] -= r->terms[i];
        r->terms[i] = r->w[i] * e;
        rss = vfma(r->terms[i], e, rss);
    }
    add_step(r);
    const vec squares = r->tss + r->mean * r->mean * r->sum_weights;
    r->rss = rss;
    r->fine &= (mask)(rss > LEAST_RESIDUAL_SHARE * squares) & (mask)(rss > LEAST_SQUARES) &
               (mask)(squares < MOST_SQUARES);
}

/* Sets the leverages, and the meat as `filling`. */
static void fill_meat(responses *r, hr_cov cov) {
    const int k = r->k;
    const ptrdiff_t n = r->design->n;
    vec top = {0}, *h = r->leverage, *terms = r->terms;
    for (int i = 0, pair = 0; i < k; i++)
        for (int j = i; j < k; j++) r->packed[pair++] = r->inverse[i * k + j] * (i == j ? 1. : 2.);
    times(r->design->products, n, r->n_pairs, r->packed, h);
    for (ptrdiff_t i = 0; i < n; i++) top = vmax(top, h[i] *= r->w[i]);
    r->fine &= (mask)(top < STEEP_LEVERAGE);
    const row_rule rule = make_rule(cov, 0, r->n, splat(k), splat(1), top);
    for (ptrdiff_t i = 0; i < n; i++) {
        const vec factor = row_multiplier(cov, 1 - h[i], h[i] * rule.per_mean, rule.cap);
        const vec score = terms[i] * rule.correction * factor;
        terms[i] = score * score;
    }
    gram_of(r, terms, r->filling);
}

/* The rule of degrees.h, with every row heavy. `length` is the sum of the squared influences. */
static vec degrees_of(responses *r, const vec *influence, vec length, const vec *inverse_gap) {
    const int k = r->k;
    const vec scale = 1 / length;
    vec upper = {0}, lower = {0}, own = {0}, pairs = {0}, threshold = {0}, *terms = r->terms;
    times(r->design->z, r->design->n, k, influence, terms);
    for (ptrdiff_t i = 0; i < r->design->n; i++) {
        const vec square = terms[i] * terms[i] * r->w[i] * scale, t = square * inverse_gap[i];
        lower = vfma(square, square, lower);
        upper = vfma(square, t, upper);
        own = vfma(t * t, 1 - 2 * r->leverage[i], own);
        terms[i] = t * r->w[i];
    }
    for (int lane = 0; lane < LANES; lane++) threshold[lane] = hr_heavy_threshold(r->n[lane], k);
    const mask settled = (mask)(upper - lower <= bound_tolerance(threshold));
    if (!any(~settled)) return 1 / upper;
    gram_of(r, terms, r->filling);
    multiply(r, r->inverse, r->filling);
    for (int i = 0; i < k; i++)
        for (int j = 0; j < k; j++)
            pairs = vfma(r->product[i * k + j], r->product[j * k + i], pairs);
    return 1 / choose(settled, upper, own + pairs);
}

INLINE void write_each(double *out, ptrdiff_t stride, int count, vec values) {
    for (int lane = 0; lane < count; lane++) out[lane * stride] = values[lane];
}

/* A row of `influence` takes z to a coefficient's influence on that row, over its weight. */
static void write_errors(responses *r, const hr_fits *out, ptrdiff_t first, int count) {
    const int k = r->k;
    const vec scale = r->rss / (r->n - (double)k), wanted = splat(out->cov == HR_NONE ? NAN : 1);
    for (int j = 0; j < k; j++)
        times(r->design->bread, k, k, r->inverse + j * k, r->product + j * k);
    for (int i = 0; i < k; i++)
        for (int j = 0; j < k; j++) r->influence[i * k + j] = r->product[j * k + i];
    if (out->cov >= HR_HC0) {
        fill_meat(r, out->cov);
        multiply(r, r->influence, r->filling);
    } else
        for (int i = 0; i < k * k; i++) r->product[i] = r->design->bread[i] * scale;
    for (int i = 0; i < k; i++)
        for (int j = out->vcov ? 0 : i; j <= i; j++) {
            vec length, value = lane_dot(r->product + i * k, r->influence + j * k, k);
            if (out->vcov) {
                write_each(out->vcov + (first * k + i) * k + j, k * k, count, wanted * value);
                write_each(out->vcov + (first * k + j) * k + i, k * k, count, wanted * value);
            }
            if (j < i) continue;
            times(r->design->bread + i * k, 1, k, r->influence + i * k, &length);
            r->fine &= (mask)(value > LEAST_VARIANCE_RATIO * length * scale) &
                       (mask)(value < INFINITY) & (mask)(length > DBL_MIN / DBL_EPSILON);
            write_each(out->se + first * k + i, k, count, wanted * vsqrt(value));
        }
}

static void write_degrees(responses *r, double *df, int count) {
    const int k = r->k;
    vec length, *inverse_gap = r->e;
    for (ptrdiff_t i = 0; i < r->design->n; i++) inverse_gap[i] = 1 / (1 - r->leverage[i]);
    for (int j = 0; j < k; j++) {
        times(r->design->bread + j * k, 1, k, r->influence + j * k, &length);
        write_each(df + j, k, count, degrees_of(r, r->influence + j * k, length, inverse_gap));
    }
}

static void fit_lanes(responses *r, const hr_fits *out, ptrdiff_t first, int count) {
    const int k = r->k;
    read_responses(r, first, count);
    invert_gram(r);
    solve_effects(r);
    times(r->design->bread, k, k, r->effects, r->packed);
    r->packed[0] += r->mean / r->design->level;
    for (int j = 0; j < k; j++) write_each(out->coef + first * k + j, k, count, r->packed[j]);
    write_errors(r, out, first, count);
    if (out->df) write_degrees(r, out->df + first * k, count);
    const vec statistics[HR_N_STATISTICS] = {r->n,   r->n_missing, splat(k),      r->rss,
                                             r->tss, splat(1),     r->sum_weights};
    for (int i = 0; i < HR_N_STATISTICS; i++)
        write_each(out->statistics + i * out->count + first, 1, count, statistics[i]);
    memset(out->status + first, HR_OK, (size_t)count);
}

static size_t responses_work(const hr_shared_design *design) {
    return 8 + LANES * (4 * (size_t)design->n + 6 * (size_t)design->k * design->k);
}

static void fit_responses(const hr_shared_design *design, ptrdiff_t first, ptrdiff_t last,
                          const hr_fits *out, uint8_t *declined, double *work) {
    const int k = design->k;
    responses r = {.design = design, .k = k, .n_pairs = k * (k + 1) / 2};
    vec *next = (vec *)align_to_line(work);
    vec **by_row[] = {&r.w, &r.e, &r.leverage, &r.terms};
    vec **squares[] = {&r.packed, &r.effects, &r.inverse, &r.filling, &r.influence, &r.product};
    for (int i = 0; i < 4; i++, next += design->n) *by_row[i] = next;
    for (int i = 0; i < 6; i++, next += k * k) *squares[i] = next;
    for (; first < last; first += LANES) {
        const int count = (int)MIN(LANES, last - first);
        fit_lanes(&r, out, first, count);
        for (int lane = 0; lane < count; lane++) declined[first + lane] = !r.fine[lane];
    }
}

HR_DEFINE_JOB(cell_weights) = {responses_work, fit_responses};
