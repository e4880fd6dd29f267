/* The sweep over a table of cells with which several absorbed factors are solved for. */
#ifndef HR_WITHIN_H
#define HR_WITHIN_H

#include "job.h"

#define HR_SWEEP_WIDTH 4 /* columns that are swept together; every array of values has so many */

/* Cells, sorted by the level of the largest factor. */
typedef struct {
    const int64_t *starts;  /* where each of those levels starts, and where the last one ends */
    const int64_t *anchors; /* each one's heaviest cell */
    const int32_t *codes;   /* n_others for each cell: its other levels, numbered end to end */
    const double *weights;
    int n_others;
} hr_cells;

typedef struct {
    /* For the levels from `first` up to `last`, let t be a cell's values (zero if NULL) less its
     * other levels' effects, and e be t less its weighted mean in the level. Stores those means,
     * unless NULL, adds w e to the totals of the cell's other levels, and stores Σ w e². */
    void (*sweep)(const hr_cells *cells, int64_t first, int64_t last, const double *values,
                  const double *effects, double *means, double *totals, double *squares);
} hr_within;

HR_DECLARE_JOB(within)

#endif
