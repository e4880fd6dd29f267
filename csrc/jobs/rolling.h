/* Least squares in overlapping windows of rows. */
#ifndef HR_ROLLING_H
#define HR_ROLLING_H

#include "job.h"

/* Window i is rows [starts[i], stops[i]). Neither end ever moves back, except in empty windows. */
typedef struct {
    ptrdiff_t count;
    const int64_t *starts, *stops;
    const int64_t *members; /* where each one's results go */
    int64_t first_row, n_rows, longest;
    const hr_rows *rows;
    /* Each row's time in half-lives, or NULL. A window then discounts its rows by their age.
     * For fit_afresh, `discounted` is the rows from first_row on, weighted by `discounts` too. */
    const double *clock;
    const hr_rows *discounted;
    double *discounts;
} hr_windows;

/* The status of a window that `fit` leaves to `fit_afresh`. */
enum { HR_DECLINED = 255 };

typedef struct {
    size_t (*work_size)(const hr_windows *windows, const hr_fits *out);
    void (*fit)(const hr_windows *windows, const hr_fits *out, double *work);
    /* Fits each window by the kernel for groups, whose work this needs. */
    void (*fit_afresh)(const hr_kernels *kernels, const hr_windows *windows, const hr_fits *out,
                       double *work);
} hr_rolling;

HR_DECLARE_JOB(rolling)

#endif
