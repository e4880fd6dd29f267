/* Student's t tails for whole batches, where SciPy's scalar routine would cost many fits.
 *
 * With a = df / 2, y = t^2 / (df + t^2) and front = (1 - y)^a Gamma(a + 1/2) / (Gamma(a) sqrt(pi)):
 *   near the centre  p = 1 - 2 front sqrt(y) 2F1(a + 1/2, 1; 3/2; y), by its series;
 *   in the tails     p = front / (a sqrt(y)) 2F1(1/2, 1; a + 1; -df / t^2), by Gauss's fraction.
 * Every term of both is positive. */
#ifndef HR_T_TAILS_H
#define HR_T_TAILS_H

#include "vector_math.h"

enum { SERIES_TERMS = 38, FRACTION_PAIRS = 26, GAMMA_STEPS = 12 };

INLINE vec tail_front(vec a, vec odds) {
    vec above = splat(1), below = splat(1), far = a + (double)GAMMA_STEPS, r = 1 / far, r2 = r * r;
    FOR_UNROLLED (int i = 0; i < GAMMA_STEPS; i++) {
        above *= a + (double)i;
        below *= a + (i + 0.5);
    }
    vec stirling =
        r * (-1.0 / 8 +
             r2 * (1.0 / 192 + r2 * (-1.0 / 640 + r2 * (17.0 / 14336 - r2 * (31.0 / 18432)))));
    vec sum = 1 + odds, log1p = vlog(sum) + (odds - (sum - 1)) / sum;
    return vexp(stirling - a * log1p) * vsqrt(far * 0.3183098861837907) * (above / below);
}

INLINE vec t_tail(vec t, vec df) {
    vec a = 0.5 * df, t2 = vmin(splat(1e300), t * t), y = t2 / (df + t2), result = {0};
    vec front = tail_front(a, t2 / df), root = vsqrt(y);
    mask central = (mask)(t2 < 9) & (mask)(y < 0.15);
    if (any(central)) {
        vec series = splat(1), start = (a + 0.5) * y;
        FOR_UNROLLED (int n = SERIES_TERMS - 1; n >= 0; n--)
            series = vfma(vfma(y, splat(n), start) * (1 / (n + 1.5)), series, splat(1));
        result = 1 - 2 * front * root * series;
    }
    if (any(~central)) { /* backwards, as a ratio; `unit` keeps its two parts in range */
        vec unit = 1 / (a + (double)FRACTION_PAIRS), z = df / t2 * unit * unit;
        vec upper = splat(1), lower = splat(1);
        for (double n = FRACTION_PAIRS; n >= 0; n--) {
            vec even = (a + 2 * n) * unit, shifted = (a + n) * z;
            lower = vfma(even, upper, (n + 0.5) * shifted * lower);
            if (n > 0) upper = vfma(even - unit, lower, n * (shifted - 0.5 * z) * upper);
        }
        result = choose(central, result, front / root * unit * upper / lower);
    }
    return result;
}

static void t_tails(ptrdiff_t count, const double *t, const double *df, ptrdiff_t repeat,
                    double *out) {
    for (ptrdiff_t i = 0, left = repeat; i < count; i += LANES) {
        double values[LANES] = {0}, degrees[LANES] = {0};
        int n = (int)MIN(LANES, count - i);
        for (int lane = 0; lane < n; lane++) {
            degrees[lane] = *df;
            if (--left == 0) df++, left = repeat;
        }
        if (n == LANES) {
            store(out + i, t_tail(load(t + i), load(degrees)));
            continue;
        }
        memcpy(values, t + i, sizeof(double) * n);
        store(values, t_tail(load(values), load(degrees)));
        memcpy(out + i, values, sizeof(double) * n);
    }
}

#endif
