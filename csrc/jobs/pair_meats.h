/* Sums over each row's neighbours, in time or on a sphere, weighted by their distance. */
#ifndef HR_PAIR_MEATS_H
#define HR_PAIR_MEATS_H

#include "job.h"

enum { HR_LEAF = 32 }; /* places */

/* Places in leaves of nearby ones, under a complete binary tree of boxes. */
typedef struct {
    const double *points; /* unit vectors: for each leaf, its x, then its y, then its z */
    const double *boxes; /* the least and the greatest x, y, z; node i has children 2i and 2i + 1 */
    ptrdiff_t first_leaf; /* its node */
    double angle;         /* neighbours are nearer than this */
    int tapered;          /* weights are 1 - distance / angle, rather than 1 */
    int halved;           /* each pair is met once: weights are L, where the whole is L + L' */
} hr_places;

/* Scores in time. Two rows have the weight max(0, 1 - their distance / bandwidth). */
typedef struct {
    const double *times;  /* ascending */
    const int64_t *order; /* the row of `scores` at each time */
    const double *scores; /* rows of k */
    ptrdiff_t k;
    double bandwidth;
} hr_series;

typedef struct {
    /* Sums over some times. `out` is k + 3 rows of k zeros. The first k get the weighted products
     * with earlier rows, and half of each row's own; the next gets the squares. */
    void (*lagged_products)(const hr_series *series, ptrdiff_t first, ptrdiff_t last, double *out);
    /* Each row's total of those weights, in both directions. Returns the sum of their squares. */
    double (*weight_totals)(ptrdiff_t n, const double *times, double bandwidth, double *totals);
    /* Adds to `sums` (k by HR_LEAF) the weighted rows of `values` (places by k) near a leaf. */
    void (*nearby_sums)(const hr_places *places, ptrdiff_t leaf, ptrdiff_t k, const double *values,
                        double *sums);
} hr_pair_meats;

HR_DECLARE_JOB(pair_meats)

#endif
