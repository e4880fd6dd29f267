/* One whole fit: the passes in sequence, with a status in place of an exception. */
#ifndef HR_FIT_H
#define HR_FIT_H

#include "degrees.h"
#include "meat.h"
#include "sandwich.h"

/* The next group is fetched only if it will stay in the cache. */
enum { MOST_FETCHED_ROWS = 2048 };

static void fill(double *out, ptrdiff_t n, double value) {
    for (ptrdiff_t i = 0; out && i < n; i++) out[i] = value;
}

static hr_status standard_errors(const double *solution, hr_cov cov, double *state, double *se,
                                 double *vcov, double *work) {
    const hr_solution s = open_solution(solution);
    const hr_summary *summary = s.summary;
    const ptrdiff_t k = (ptrdiff_t)summary->k;
    double *meat = state + HR_TALLY_SIZE + 1, *blind = meat + k * k;
    hr_status status = summary->rank < k ? HR_COLLINEAR : HR_OK;
    if (cov == HR_NONE || summary->rss == 0) {
        fill(se, k, NAN);
        fill(vcov, k * k, NAN);
        return summary->rss == 0 ? HR_PERFECT_FIT : status;
    }
    if (cov == HR_CLASSICAL) {
        fill(meat, k * k, 0);
        for (ptrdiff_t j = 0; j < k; j++)
            meat[j * k + j] = summary->rss / (summary->n - summary->rank);
    }
    if (cov == HR_CLASSICAL || state[HR_TALLY_SIZE] < 0.5) blind = NULL;
    sandwich((int)k, (int)k, s.bread, meat, blind, summary->noise / sqrt(summary->n), se, vcov,
             work);
    for (ptrdiff_t j = 0; j < k && status == HR_OK; j++)
        if (isnan(se[j])) status = HR_LEVERAGE_ONE;
    return status;
}

static size_t fit_work_size(const hr_rows *source) {
    size_t m = (size_t)source->n_columns;
    return hr_factor_size(m) + hr_solution_size(m) + hr_meat_size(m) + hr_gradient_size(m) +
           MAX(work_size(source), small_work_size((int)m));
}

/* What follows that work, for the degrees of freedom of fits of up to `longest` rows. */
static size_t profile_work_size(size_t k, size_t longest) {
    size_t stride = hr_heavy_stride(hr_most_heavy_rows(longest, k));
    return 8 + k + k * k + (HR_HEAVY_FIELDS + k) * stride + degrees_work_size(stride, k, k);
}

static hr_profile profile_at(double *work, size_t k, size_t longest) {
    return (hr_profile){.light = work,
                        .units = work + k,
                        .heavy = align_to_line(work + k + k * k),
                        .stride = (ptrdiff_t)hr_heavy_stride(hr_most_heavy_rows(longest, k))};
}

/* Fits group `index`, and meanwhile fetches the next one's rows. */
static void fit_one(const hr_rows *source, const int64_t *offsets, ptrdiff_t index,
                    const hr_fits *out, double *work) {
    const int64_t start = offsets[index], stop = offsets[index + 1];
    const int m = source->n_columns;
    const ptrdiff_t k = m - 1 + out->intercept;
    double *factor = work, *solution = factor + hr_factor_size(m);
    double *state = solution + hr_solution_size(m), *gradient = state + hr_meat_size(m);
    double *rest = gradient + hr_gradient_size(m);
    double *coef = out->coef + index * k, *se = out->se + index * k;
    double *vcov = out->vcov ? out->vcov + index * k * k : NULL;
    double *df = out->df ? out->df + index * k : NULL;
    hr_summary *summary = (hr_summary *)solution;
    hr_profile profile;
    if (df) profile = profile_at(work + fit_work_size(source), k, stop - start);
    fill(df, k, NAN);

    factor_pass(source, start, stop, factor, rest);
    hr_status status = solve(m, out->intercept, factor, NULL, solution, rest);
    if (status >= HR_TOO_FEW_ROWS) {
        fill(coef, k, NAN);
        fill(se, k, NAN);
        fill(vcov, k * k, NAN);
    } else {
        judge_accuracy(solution, (double)offsets[out->count]);
        if (out->cov >= HR_HC0 && summary->rss > 0) {
            hr_rows fetching = *source;
            if (stop - start <= MOST_FETCHED_ROWS)
                fetching.lookahead = stop - start, fetching.horizon = offsets[out->count];
            double *top_leverage = state + HR_TALLY_SIZE;
            *top_leverage = 0;
            for (int round = 0; round <= (out->cov == HR_HC5); round++) {
                hr_extras extras = {.profile = df ? &profile : NULL,
                                    .gradient = summary->inexact ? gradient : NULL};
                meat_pass(&fetching, start, stop, solution, out->cov, *top_leverage, extras, state,
                          rest);
                if (extras.gradient) refine(solution, gradient, rest);
            }
            if (df)
                coefficient_degrees(&profile, (int)k, open_solution(solution).bread, df,
                                    profile.heavy + (HR_HEAVY_FIELDS + k) * profile.stride);
            status = standard_errors(solution, out->cov, state, se, vcov, rest);
            summary->inexact = is_inexact(solution, se);
        }
        while (summary->inexact) {
            gradient_pass(source, start, stop, solution, gradient, rest);
            refine(solution, gradient, rest);
        }
        if (out->cov < HR_HC0 || summary->rss == 0)
            status = standard_errors(solution, out->cov, state, se, vcov, rest);
        memcpy(coef, open_solution(solution).coef, sizeof(double) * k);
        for (ptrdiff_t j = 0; df && j < k; j++)
            if (isnan(se[j])) df[j] = NAN;
    }
    const double failed = status >= HR_TOO_FEW_ROWS ? NAN : 0, root = triangle_of(factor, m + 1)[0];
    const double statistics[HR_N_STATISTICS] = {summary->n,
                                                ((const hr_tally *)factor)->n_missing,
                                                summary->rank,
                                                summary->rss + failed,
                                                summary->tss + failed,
                                                summary->has_constant,
                                                root * root};
    for (int i = 0; i < HR_N_STATISTICS; i++)
        out->statistics[i * out->count + index] = statistics[i];
    out->status[index] = (uint8_t)status;
}

#endif
