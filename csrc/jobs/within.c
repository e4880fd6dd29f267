#include "within.h"

typedef double columns
    __attribute__((vector_size(HR_SWEEP_WIDTH * sizeof(double)), aligned(8), may_alias));

#define REMAINDER(t, cell)                                                                         \
    columns t = values ? values[cell] : (columns){0};                                              \
    for (int f = 0; f < n_others; f++) t -= effects[codes[(cell) * n_others + f]]

/* Differences from the heaviest cell keep the light cells' digits, whatever the weights. */
static inline __attribute__((always_inline)) void
sweep_levels(const hr_cells *cells, const int n_others, int64_t first, int64_t last,
             const columns *values, const columns *effects, columns *means,
             columns *restrict totals, columns *squares) {
    const int32_t *codes = cells->codes;
    const double *weights = cells->weights;
    columns sum_squares = {0};
    for (int64_t level = first; level < last; level++) {
        const int64_t start = cells->starts[level], stop = cells->starts[level + 1];
        REMAINDER(anchor, cells->anchors[level]);
        columns sum = {0};
        double weight = 0;
        for (int64_t cell = start; cell < stop; cell++) {
            REMAINDER(t, cell);
            sum += (t - anchor) * weights[cell];
            weight += weights[cell];
        }
        const columns mean = sum / weight;
        if (means) means[level] = anchor + mean;
        for (int64_t cell = start; cell < stop; cell++) {
            REMAINDER(t, cell);
            const columns e = (t - anchor) - mean, weighted = e * weights[cell];
            if (values) sum_squares += weighted * e;
            for (int f = 0; f < n_others; f++) totals[codes[cell * n_others + f]] += weighted;
        }
    }
    *squares = sum_squares;
}

static void sweep(const hr_cells *cells, int64_t first, int64_t last, const double *values,
                  const double *effects, double *means, double *totals, double *squares) {
#define SWEEP(n_others, values)                                                                    \
    sweep_levels(cells, n_others, first, last, (const columns *)(values),                          \
                 (const columns *)effects, (columns *)means, (columns *)totals,                    \
                 (columns *)squares)
    /* The iterations' usual cases are compiled with their loops unrolled. */
    if (!values && cells->n_others == 1) SWEEP(1, NULL);
    else if (!values && cells->n_others == 2) SWEEP(2, NULL);
    else SWEEP(cells->n_others, values);
}

HR_DEFINE_JOB(within) = {sweep};
