/* Many responses on one design, each with its own weights and gaps. */
#ifndef HR_CELL_WEIGHTS_H
#define HR_CELL_WEIGHTS_H

#include "job.h"

/* A matrix of doubles with a column for each response. Strides are in bytes, and may be 0. */
typedef struct {
    const char *data;
    ptrdiff_t row_stride, stride;
} hr_cells;

/* The design has full rank, and its first column is the constant `level`. */
typedef struct {
    ptrdiff_t n; /* complete rows of the design */
    int k;
    double level;
    const int64_t *rows;    /* [n], where they are among the cells */
    const double *z;        /* [n][k], in an orthonormal basis */
    const double *products; /* [n][k (k + 1) / 2], of z_i z_j for i <= j */
    const double *bread;    /* [k][k], from that basis to the coefficients */
    hr_cells y, weights;
} hr_shared_design;

typedef struct {
    size_t (*work_size)(const hr_shared_design *design);
    /* Fits responses [first, last). Marks those whose results do not stand in `declined`. */
    void (*fit)(const hr_shared_design *design, ptrdiff_t first, ptrdiff_t last, const hr_fits *out,
                uint8_t *declined, double *work);
} hr_cell_weights;

HR_DECLARE_JOB(cell_weights)

#endif
