/* The stable interface: plain arrays in, through the same kernels as everything else. */
#include <math.h>
#include <string.h>

#include "internal.h"

static size_t doubles_for(size_t bytes) { return (bytes + sizeof(double) - 1) / sizeof(double); }

static size_t description_doubles(int p) {
    return doubles_for(((size_t)p + 2) * (sizeof(hr_node) + sizeof(hr_segment)));
}

static hr_rows shape_of(int p) { return (hr_rows){.n_slots = p + 3, .n_columns = p + 1}; }

size_t hr_state_doubles(int p) { return hr_factor_size((size_t)p + 1); }
size_t hr_solution_doubles(int p) { return hr_solution_size((size_t)p + 1); }
size_t hr_meat_doubles(int p) { return hr_meat_size((size_t)p + 1); }

size_t hr_work_doubles(const hr_kernels *kernels, int p) {
    hr_rows rows = shape_of(p);
    return description_doubles(p) + hr_state_doubles(p) + kernels->fits_work_size(&rows, 0);
}

/* Describes the arrays in the first part of `work`, and returns the rest. */
static double *describe(const hr_data *data, hr_rows *rows, double *work) {
    hr_node *nodes = (hr_node *)work;
    hr_segment *segments = (hr_segment *)(nodes + data->p + 2);
    *rows = shape_of(data->p);
    rows->nodes = nodes;
    rows->n_nodes = data->p + 1 + (data->weights != NULL);
    rows->weight = data->weights ? data->p + 2 : 0;
    rows->frequency = data->frequency != 0;
    for (int j = 0; j < rows->n_nodes; j++) {
        const double *start = j < data->p    ? data->x + j * data->column_stride
                              : j == data->p ? data->y
                                             : data->weights;
        ptrdiff_t stride = j < data->p    ? data->row_stride
                           : j == data->p ? data->y_stride
                                          : data->weight_stride;
        segments[j] = (hr_segment){.data = (const char *)start};
        nodes[j] = (hr_node){.op = HR_READ,
                             .slot = j + 1,
                             .type = HR_FLOAT64,
                             .count = 1,
                             .stride = stride * (ptrdiff_t)sizeof(double),
                             .segments = segments + j};
    }
    return work + description_doubles(data->p);
}

static int is_usable(const hr_data *data) {
    return data->n >= 0 && data->p >= 0 && (data->n == 0 || (data->y && (data->x || !data->p)));
}

hr_status hr_accumulate(const hr_kernels *kernels, double *state, const hr_data *data,
                        double *work) {
    if (!is_usable(data)) return HR_BAD_ARGUMENT;
    hr_rows rows;
    double *part = describe(data, &rows, work), *rest = part + hr_state_doubles(data->p);
    kernels->factor(&rows, 0, data->n, part, rest);
    if (((hr_tally *)part)->first_bad >= 0) return HR_BAD_VALUE;
    for (size_t i = 0; i < hr_state_doubles(data->p); i++)
        if (!isfinite(part[i])) return HR_OUT_OF_RANGE;
    hr_merge(kernels, data->p, state, part, rest);
    return HR_OK;
}

void hr_merge(const hr_kernels *kernels, int p, double *state, const double *other, double *work) {
    kernels->merge_factors(p + 1, state, other, work);
    ((hr_tally *)state)->first_bad = -1; /* a state of zeros would name row 0 */
}

hr_status hr_solve(const hr_kernels *kernels, int p, int intercept, const double *state,
                   double *solution, double *coef, double *work) {
    int k = p + (intercept != 0);
    if (p < 0 || k < 1) return HR_BAD_ARGUMENT;
    hr_status status = kernels->solve(p + 1, intercept != 0, state, NULL, solution, work);
    for (int j = 0; j < k; j++)
        coef[j] = status < HR_TOO_FEW_ROWS ? hr_solution_at(solution, k).coef[j] : NAN;
    return ((const hr_tally *)state)->n == 0 ? HR_TOO_FEW_ROWS : status;
}

hr_status hr_accumulate_meat(const hr_kernels *kernels, double *meat, const double *solution,
                             hr_cov cov, const hr_data *data, double *work) {
    const hr_summary *summary = (const hr_summary *)solution;
    if (!is_usable(data) || cov < HR_HC0 || cov > HR_HC4M ||
        summary->k - summary->intercept != data->p)
        return HR_BAD_ARGUMENT;
    hr_rows rows;
    size_t size = hr_meat_size((size_t)summary->k);
    double *part = describe(data, &rows, work);
    kernels->meat(&rows, 0, data->n, solution, cov, 0, (hr_extras){0}, part, part + size);
    if (((hr_tally *)part)->first_bad >= 0) return HR_BAD_VALUE;
    kernels->merge_tallies((hr_tally *)meat, (hr_tally *)part);
    for (size_t i = HR_TALLY_SIZE + 1; i < size; i++) meat[i] += part[i];
    return HR_OK;
}

hr_status hr_sandwich(const hr_kernels *kernels, const double *solution, const double *meat,
                      hr_cov cov, double *se, double *vcov, double *work) {
    const hr_summary *summary = (const hr_summary *)solution;
    size_t size = hr_meat_size((size_t)summary->k);
    if (cov < HR_CLASSICAL || cov > HR_HC4M) return HR_BAD_ARGUMENT;
    if (cov > HR_CLASSICAL) {
        if (!meat || ((const hr_tally *)meat)->n != summary->n) return HR_BAD_ARGUMENT;
        memcpy(work, meat, size * sizeof(double));
    }
    return kernels->errors(solution, cov, work, se, vcov, work + size);
}

hr_status hr_fit(const hr_kernels *kernels, const hr_data *data, int intercept, hr_cov cov,
                 double *coef, double *se, double *vcov, double *work) {
    if (!is_usable(data) || data->p + (intercept != 0) < 1 || (unsigned)cov > HR_HC5)
        return HR_BAD_ARGUMENT;
    hr_rows rows;
    double statistics[HR_N_STATISTICS], *rest = describe(data, &rows, work);
    int64_t offsets[2] = {0, data->n};
    uint8_t status;
    hr_fits out = {intercept != 0, cov, 1, coef, se, vcov, statistics, &status, NULL, 0};
    kernels->fits(&rows, offsets, 0, 1, &out, rest);
    return (hr_status)status;
}
