/* hetreg's stable interface: weighted least squares with sandwich errors, on arrays of doubles.
 *
 * Nothing here allocates, starts a thread or keeps state: the caller owns every buffer.
 * Compile target.c once per instruction set, and dispatch.c and api.c once; see docs/embedding.md.
 */
#ifndef HETREG_H
#define HETREG_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
    HR_NONE,
    HR_CLASSICAL,
    HR_HC0,
    HR_HC1,
    HR_HC2,
    HR_HC3,
    HR_HC4,
    HR_HC4M,
    HR_HC5
} hr_cov;

typedef enum {
    HR_OK,
    HR_COLLINEAR,    /* some coefficients are NaN; the rest are right */
    HR_LEVERAGE_ONE, /* some standard errors are NaN */
    HR_PERFECT_FIT,  /* coefficients only */
    HR_TOO_FEW_ROWS,
    HR_BAD_VALUE,    /* an infinite value, or a weight that is not allowed */
    HR_OUT_OF_RANGE, /* a weighted column's norm is outside 1e-125 to 1e150 */
    HR_BAD_ARGUMENT
} hr_status;

/* The code for one instruction set. */
typedef struct hr_kernels hr_kernels;

/* The kernels for "baseline", "avx2" or "avx512", or the fastest for NULL.
 * NULL if this build or this processor lacks them. */
const hr_kernels *hr_find_kernels(const char *name);

/* n rows of p predictors. Strides count doubles. A NaN leaves its row out. */
typedef struct {
    int64_t n;
    int p;
    const double *x;
    ptrdiff_t row_stride, column_stride;
    const double *y;
    ptrdiff_t y_stride;
    const double *weights; /* or NULL */
    ptrdiff_t weight_stride;
    int frequency;
} hr_data;

/* Sizes, in doubles, for p predictors. A state or a meat starts as all zeros. */
size_t hr_work_doubles(const hr_kernels *kernels, int p);
size_t hr_state_doubles(int p);
size_t hr_solution_doubles(int p);
size_t hr_meat_doubles(int p);

/* Adds rows to a state. Refused rows leave it as it was. */
hr_status hr_accumulate(const hr_kernels *kernels, double *state, const hr_data *data,
                        double *work);
void hr_merge(const hr_kernels *kernels, int p, double *state, const double *other, double *work);
/* Writes k = p + intercept coefficients, without refinement. */
hr_status hr_solve(const hr_kernels *kernels, int p, int intercept, const double *state,
                   double *solution, double *coef, double *work);
/* Adds rows to a meat, for HC0 to HC4m. Every row of the state has to pass through once. */
hr_status hr_accumulate_meat(const hr_kernels *kernels, double *meat, const double *solution,
                             hr_cov cov, const hr_data *data, double *work);
/* `meat` may be NULL for the classical covariance, and `vcov` always. */
hr_status hr_sandwich(const hr_kernels *kernels, const double *solution, const double *meat,
                      hr_cov cov, double *se, double *vcov, double *work);
/* One whole fit, refined as needed, with any covariance. */
hr_status hr_fit(const hr_kernels *kernels, const hr_data *data, int intercept, hr_cov cov,
                 double *coef, double *se, double *vcov, double *work);

#ifdef __cplusplus
}
#endif
#endif
