/* Least squares in overlapping windows, at a cost for each that does not grow with its length.
 *
 * A run is a sequence of windows that share a pivot row. Each window is a head, which ends at the
 * pivot, and a tail. The heads' factors grow backwards from the pivot and are stored; the tails'
 * grow forwards; a window's is the two merged. So nothing is ever subtracted, and no result depends
 * on a row outside its window. Each vector lane takes a run of its own.
 *
 * This is only a shortcut. It declines a window that is near one of the decisions of solve.h or
 * sandwich.h, or short of digits, and the kernel for groups then fits that window afresh. */
#include "window_meat.h"

/* The stored heads may take this many doubles. */
enum { MOST_HEAD_DOUBLES = 1 << 22 };

typedef struct {
    const hr_windows *windows;
    const hr_fits *out;
    int k;
    ptrdiff_t longest_run;
    covered_rows rows;
    vec *heads, *tail, *block, *shift, *x;
    lane_solutions solutions;
    window_rows window;
    double *discounted_roots; /* a column for each lane */
    double *tile_work;
} job;

/* By lane. An idle lane repeats the first one's rows, and has no windows. */
typedef struct {
    mask first, count, pivot;
    ptrdiff_t longest;
} runs;

static size_t lay_out(job *j, double *work) {
    const hr_windows *windows = j->windows;
    const int m = windows->rows->n_columns + 1, k = j->k = m - 2 + j->out->intercept;
    const ptrdiff_t triangle = triangle_size(m) * LANES, square = (ptrdiff_t)m * m * LANES;
    const ptrdiff_t stride = whole_steps(windows->n_rows, 4 * LANES) + 3 * LANES;
    arena memory = {work, 0};
    j->longest_run = MIN(windows->longest, (windows->count + LANES - 1) / LANES);
    j->longest_run = MAX(1, MIN(j->longest_run, MOST_HEAD_DOUBLES / triangle));

    covered_rows *c = &j->rows;
    *c = (covered_rows){.m = m, .stride = stride};
    c->columns = reserve(&memory, m * stride);
    c->weights = reserve(&memory, stride);
    c->roots = reserve(&memory, stride);
    c->n_before = reserve(&memory, stride);
    c->lost_before = reserve(&memory, stride);
    c->clock = windows->clock ? windows->clock + windows->first_row : NULL;

    lane_solutions *s = &j->solutions;
    *s = (lane_solutions){.k = k, .intercept = j->out->intercept};
    vec **rows[] = {&j->shift, &j->x, &s->shift, &s->coef, &s->se, &s->df, &s->squares, &s->norms};
    vec **matrices[] = {&j->tail, &j->block, &s->basis, &s->bread, &s->meat, &s->uncentred};
    for (size_t i = 0; i < sizeof rows / sizeof *rows; i++) *rows[i] = reserve(&memory, m * LANES);
    for (size_t i = 0; i < sizeof matrices / sizeof *matrices; i++)
        *matrices[i] = reserve(&memory, square);
    j->heads = reserve(&memory, j->longest_run * triangle);

    window_rows *w = &j->window;
    w->stride = j->out->cov >= HR_HC0 ? whole_steps(windows->longest, 2 * LANES) + LANES : 0;
    w->z = reserve(&memory, k * w->stride);
    w->leverage = reserve(&memory, w->stride);
    w->inverse_gap = reserve(&memory, w->stride);
    w->basis.k = k;
    w->basis.terms = reserve(&memory, w->stride);
    w->basis.gram = reserve(&memory, (ptrdiff_t)k * k);
    w->basis.z = reserve(&memory, k);
    for (int i = 0; work && i < k; i++) w->basis.z[i] = w->z + i * w->stride;
    j->discounted_roots = reserve(&memory, c->clock && w->stride ? LANES * stride : 0);

    j->tile_work = reserve(&memory, (ptrdiff_t)work_size(windows->rows));
    return arena_size(&memory);
}

INLINE ptrdiff_t start_of(const job *j, ptrdiff_t i) {
    return j->windows->starts[i] - j->windows->first_row;
}

INLINE ptrdiff_t stop_of(const job *j, ptrdiff_t i) {
    return j->windows->stops[i] - j->windows->first_row;
}

INLINE double count_within(const job *j, const uint64_t *before, ptrdiff_t i) {
    return (double)(int64_t)(before[stop_of(j, i)] - before[start_of(j, i)]);
}

INLINE int is_empty(const job *j, ptrdiff_t i) { return stop_of(j, i) <= start_of(j, i); }

INLINE void decline(const job *j, ptrdiff_t i) {
    j->out->status[j->windows->members[i]] = HR_DECLINED;
}

static void write_no_fit(const job *j, ptrdiff_t i) {
    const hr_fits *out = j->out;
    const ptrdiff_t member = j->windows->members[i], k = j->k;
    for (ptrdiff_t at = member * k; at < (member + 1) * k; at++) {
        out->coef[at] = out->se[at] = NAN;
        if (out->df) out->df[at] = NAN;
        for (ptrdiff_t c = 0; out->vcov && c < k; c++) out->vcov[at * k + c] = NAN;
    }
    double statistics[HR_N_STATISTICS] = {[HR_RSS] = NAN, [HR_TSS] = NAN};
    if (!is_empty(j, i)) statistics[HR_N_MISSING] = count_within(j, j->rows.lost_before, i);
    for (int s = 0; s < HR_N_STATISTICS; s++)
        out->statistics[s * out->count + member] = statistics[s];
    out->status[member] = HR_TOO_FEW_ROWS;
}

/* `scale` takes the weights from the pivot's time to that of the window's last row. */
INLINE void write_fit(int k, const job *j, ptrdiff_t i, int lane, double scale) {
    const hr_fits *out = j->out;
    const lane_solutions *s = &j->solutions;
    const ptrdiff_t member = j->windows->members[i];
    for (int c = 0; c < k; c++) {
        out->coef[member * k + c] = s->coef[c][lane];
        out->se[member * k + c] = out->cov == HR_NONE ? NAN : s->se[c][lane];
        if (out->df) out->df[member * k + c] = isnan(s->se[c][lane]) ? NAN : s->df[c][lane];
    }
    const double statistics[HR_N_STATISTICS] = {[HR_N] = s->n[lane],
                                                [HR_N_MISSING] =
                                                    count_within(j, j->rows.lost_before, i),
                                                [HR_RANK] = s->rank[lane],
                                                [HR_RSS] = s->rss[lane] * scale,
                                                [HR_TSS] = s->tss[lane] * scale,
                                                [HR_HAS_CONSTANT] = s->has_constant[lane] != 0,
                                                [HR_SUM_WEIGHTS] = s->sum_weights[lane] * scale};
    FOR_UNROLLED (int c = 0; c < HR_N_STATISTICS; c++)
        out->statistics[c * out->count + member] = statistics[c];
    out->status[member] = s->rank[lane] < k ? HR_COLLINEAR : HR_OK;
}

static void write_covariances(const job *j, mask windows) {
    const hr_fits *out = j->out;
    const lane_solutions *s = &j->solutions;
    const ptrdiff_t k = j->k;
    for (int a = 0; a < k; a++)
        for (int b = 0; b <= a; b++) {
            const vec entry = choose(is_nan(s->se[a] + s->se[b]), splat(NAN),
                                     covariance_entry(j->k, s, out->cov >= HR_HC0, a, b));
            for (int lane = 0; lane < LANES; lane++) {
                if (!s->stands[lane]) continue;
                double *vcov = out->vcov + j->windows->members[windows[lane]] * k * k;
                vcov[a * k + b] = vcov[b * k + a] = out->cov == HR_NONE ? NAN : entry[lane];
            }
        }
}

/* Solves one window of each `active` run, from its factor. */
INLINE void finish_windows(int k, job *j, const runs *r, mask windows, mask active,
                           const vec *factor) {
    const covered_rows *c = &j->rows;
    const int is_robust = j->out->cov >= HR_HC0;
    lane_solutions *s = &j->solutions;
    mask last_row;
    for (int lane = 0; lane < LANES; lane++) {
        s->n[lane] = count_within(j, c->n_before, windows[lane]);
        last_row[lane] = stop_of(j, windows[lane]) - 1;
    }
    solve_lanes(k, c->m, factor, j->shift, j->x, s);
    s->stands &= active;
    for (int lane = 0; is_robust && lane < LANES; lane++)
        if (s->stands[lane])
            window_meat(c, c->clock ? j->discounted_roots + lane * c->stride : c->roots,
                        start_of(j, windows[lane]), last_row[lane] + 1, j->windows->rows->frequency,
                        j->out, s, lane, &j->window);
    find_errors(k, s, is_robust);
    if (j->out->vcov) write_covariances(j, windows);
    const vec scale =
        c->clock ? discount(at_rows(c->clock, r->pivot), at_rows(c->clock, last_row)) : splat(1);
    for (int lane = 0; lane < LANES; lane++) {
        if (s->stands[lane]) write_fit(k, j, windows[lane], lane, scale[lane]);
        else if (active[lane]) decline(j, windows[lane]);
    }
}

/* The root weights of a lane's run, as they stand at the time of its pivot. */
static void discount_roots(job *j, const runs *r, int lane) {
    const covered_rows *c = &j->rows;
    const ptrdiff_t stop = stop_of(j, r->first[lane] + r->count[lane] - 1);
    double *roots = j->discounted_roots + lane * c->stride;
    for (ptrdiff_t row = start_of(j, r->first[lane]); row < stop; row++)
        roots[row] = c->roots[row] * exp2((c->clock[row] - c->clock[r->pivot[lane]]) / 2);
    store(roots + stop, splat(0));
}

/* Each run's window at this position, or its last one. Also gives their rows in `ends`. */
INLINE mask windows_at(const job *j, const runs *r, ptrdiff_t position, const int64_t *ends,
                       mask *rows) {
    mask windows;
    for (int lane = 0; lane < LANES; lane++) {
        windows[lane] = r->first[lane] + MAX(0, MIN(position, r->count[lane] - 1));
        (*rows)[lane] = ends[windows[lane]] - j->windows->first_row;
    }
    return windows;
}

static void fit_runs(job *j, const runs *r) {
    const covered_rows *c = &j->rows;
    const ptrdiff_t size = triangle_size(c->m);
    j->shift[0] = splat(0);
    for (int i = 1; i < c->m; i++) j->shift[i] = at_rows(c->columns + i * c->stride, r->pivot);
    for (int lane = 0; c->clock && j->out->cov >= HR_HC0 && lane < LANES; lane++)
        if (r->count[lane]) discount_roots(j, r, lane);

    mask ends;
    growing_factor head = {c, r->pivot, r->pivot, -1, j->shift, NULL, j->block, j->x};
    for (ptrdiff_t position = r->longest - 1; position >= 0; position--) {
        const vec *shorter = head.factor;
        head.factor = j->heads + position * size;
        for (ptrdiff_t i = 0; i < size; i++) head.factor[i] = shorter ? shorter[i] : splat(0);
        windows_at(j, r, position, j->windows->starts, &ends);
        grow(&head, ends - 1);
    }
    growing_factor tail = {c, r->pivot, r->pivot + 1, 1, j->shift, j->tail, j->block, j->x};
    memset(j->tail, 0, sizeof(vec) * size);
    for (ptrdiff_t position = 0; position < r->longest; position++) {
        const mask windows = windows_at(j, r, position, j->windows->stops, &ends);
        const mask active = r->count > position;
        vec *factor = j->heads + position * size;
        grow(&tail, ends);
        add_factor(c->m, factor, j->tail, j->x);
        finish_windows(j->k, j, r, windows, active, factor);
    }
}

/* Gives a lane the run that starts at window i, whose last kept row is the pivot. */
static ptrdiff_t take_run(const job *j, ptrdiff_t i, runs *r, int lane) {
    const ptrdiff_t most = MIN(j->longest_run, j->windows->count - i);
    ptrdiff_t pivot = stop_of(j, i) - 1, count = 1;
    while (j->rows.weights[pivot] == 0) pivot--;
    while (count < most && !is_empty(j, i + count) && start_of(j, i + count) <= pivot) count++;
    if (lane == 0) *r = (runs){(mask){0} + i, {0}, (mask){0} + pivot, 0};
    r->first[lane] = i, r->count[lane] = count, r->pivot[lane] = pivot;
    r->longest = MAX(r->longest, count);
    return count;
}

static void fit_windows(const hr_windows *windows, const hr_fits *out, double *work) {
    job j = {.windows = windows, .out = out};
    lay_out(&j, work);
    copy_rows(windows, &j.rows, j.tile_work);
    /* A wide model's time would go into the meat, which the kernel for groups makes faster. */
    const int is_declined = out->cov >= HR_HC0 && j.k >= MOST_NARROW_COLUMNS;
    runs r;
    int n_runs = 0;
    for (ptrdiff_t i = 0; i < windows->count;) {
        if (is_empty(&j, i) || count_within(&j, j.rows.n_before, i) == 0) write_no_fit(&j, i++);
        else if (is_declined) decline(&j, i++);
        else i += take_run(&j, i, &r, n_runs++);
        if (n_runs == LANES || (n_runs > 0 && i == windows->count)) {
            fit_runs(&j, &r);
            n_runs = 0;
        }
    }
}

static size_t windows_work_size(const hr_windows *windows, const hr_fits *out) {
    job j = {.windows = windows, .out = out};
    return lay_out(&j, NULL);
}

static void fit_afresh(const hr_kernels *kernels, const hr_windows *windows, const hr_fits *out,
                       double *work) {
    const double *clock = windows->clock;
    const int64_t origin = clock ? windows->first_row : 0;
    const ptrdiff_t k = windows->rows->n_columns - 1 + out->intercept;
    for (ptrdiff_t i = 0; i < windows->count; i++) {
        const int64_t start = windows->starts[i], stop = windows->stops[i];
        const int64_t member = windows->members[i], ends[2] = {start - origin, stop - origin};
        for (int64_t row = start; clock && row < stop; row++)
            windows->discounts[row - origin] = exp2(clock[row] - clock[stop - 1]);
        hr_fits one = *out;
        one.coef += member * k, one.se += member * k;
        if (one.vcov) one.vcov += member * k * k;
        if (one.df) one.df += member * k;
        fit_as_group(kernels, clock ? windows->discounted : windows->rows, ends, one, out, member,
                     work);
    }
}

HR_DEFINE_JOB(rolling) = {
    .work_size = windows_work_size, .fit = fit_windows, .fit_afresh = fit_afresh};
