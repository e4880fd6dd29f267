/* The one rule for refinement, which every route applies.
 *
 * Errors are norms in the orthonormal basis z, so a coefficient's own is that norm times the
 * `length` of its row of the bread. */
#ifndef HR_ACCURACY_H
#define HR_ACCURACY_H

#include "../internal.h"
#include "vector.h"

/* What is promised, relative to the larger of a coefficient and its standard error. */
#define COEFFICIENT_TOLERANCE 1e-11
/* A job so small that refining costs nothing is thorough: if its errors are amplified this much,
 * they may not reach a coefficient's 14th digit, however large its standard error is. */
#define BENIGN_AMPLIFICATION 64.0
#define THOROUGH_TOLERANCE 5e-14
enum { THOROUGH_FIT_ROWS = 128, THOROUGH_JOB_ROWS = 4096 };

INLINE mask is_thorough(vec n, double job_rows) {
    return (mask)(n <= (double)THOROUGH_FIT_ROWS) &
           (mask)(splat(job_rows) <= (double)THOROUGH_JOB_ROWS);
}

/* The error that a backward-stable solve may leave. `terms` is the root sum of squares of the
 * norms of y and of each column times its coefficient. The factors are twice the most that was seen
 * on hard designs; tests/kernels/test_refinement.py holds them to it. */
INLINE vec solving_error(vec terms, vec condition, vec residual) {
    return DBL_EPSILON * (5 * terms + 0.5 * condition * residual);
}

/* The error that is left after a step of refinement of this norm. */
INLINE vec error_after_step(vec step, vec condition, double k) {
    return (8 * DBL_EPSILON * sqrt(k)) * condition * step;
}

INLINE mask needs_refinement(vec error, vec residual, vec length, vec coef, vec se, mask thorough) {
    const vec own = error * length, size = vabs(coef);
    const mask amplified = (mask)(error > (BENIGN_AMPLIFICATION * DBL_EPSILON) * residual);
    return (mask)(own > COEFFICIENT_TOLERANCE * vmax(se, size)) |
           (thorough & amplified & (mask)(own > THOROUGH_TOLERANCE * size));
}

#endif
