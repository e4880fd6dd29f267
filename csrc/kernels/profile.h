/* What Bell-McCaffrey degrees of freedom need from the rows, gathered during the meat pass. */
#ifndef HR_PROFILE_H
#define HR_PROFILE_H

#include "solve.h"

#define NARROW_GAP 0.25 /* below this, 1 / (1 - h) magnifies a row too much for it to be light */

/* Each coefficient's loadings on z, scaled to unit length; zeros for a collinear one. */
static void unit_loadings(const double *bread, ptrdiff_t k, double *units) {
    for (const double *row = bread; row < bread + k * k; row += k, units += k) {
        double largest = largest_magnitude(row, k), scale = largest > 0 ? 1 / largest : 0;
        for (ptrdiff_t j = 0; j < k; j++) units[j] = row[j] * scale;
        scale = largest > 0 ? 1 / sqrt(dot(units, units, k)) : 0;
        for (ptrdiff_t j = 0; j < k; j++) units[j] *= scale;
    }
}

static void start_profile(hr_profile *profile, hr_solution s) {
    const ptrdiff_t k = (ptrdiff_t)s.summary->k;
    profile->threshold = hr_heavy_threshold(s.summary->n, (double)k);
    profile->count = 0;
    memset(profile->light, 0, sizeof(double) * k);
    unit_loadings(s.bread, k, profile->units);
}

/* sums[j] += the weighted sum of (z . units[j])^4, for `count` rows of an upper triangle. */
INLINE void add_fourth_powers(int count, const tile_shape *shape, const double *z, int n_z,
                              const double *units, ptrdiff_t k, const double *weights,
                              double *sums) {
    vec total[PANEL] = {{0}};
    prefetch_step(shape->ahead);
    for (ptrdiff_t row = 0; row < shape->rows; row += STRIP) {
        vec influence[PANEL][DEPTH] = {{{0}}};
        for (ptrdiff_t c = 0; c < n_z; c++) {
            vec in[DEPTH];
            FOR_UNROLLED (int d = 0; d < DEPTH; d++)
                in[d] = load(z + c * shape->stride + row + d * LANES);
            FOR_UNROLLED (int j = 0; j < count; j++)
                FOR_UNROLLED (int d = 0; d < DEPTH; d++)
                    influence[j][d] = vfma(in[d], splat(units[j * k + c]), influence[j][d]);
        }
        FOR_UNROLLED (int d = 0; d < DEPTH; d++)
            FOR_UNROLLED (int j = 0; j < count; j++) {
                vec square = influence[j][d] * influence[j][d];
                total[j] = vfma(square * square, load(weights + row + d * LANES), total[j]);
            }
    }
    add_sums(sums, total, count);
}

/* What absorbed effects add to the leverage of one observation, in a vector of rows. */
INLINE vec absorbed_leverage(const tile *t, int row) {
    if (!t->source->leverage) return splat(0);
    const vec share = t->source->frequency ? 1 / load(t->root + row) : splat(1);
    return load(t->values[t->source->leverage] + row) * share * share;
}

/* Appends the `chosen` lanes of a vector of rows, each as one observation. */
INLINE void keep_heavy_rows(const tile *t, int row, unsigned chosen, const double *z, int k, vec h,
                            hr_profile *profile) {
    const hr_rows *source = t->source;
    const ptrdiff_t stride = profile->stride, z_stride = t->shape.stride;
    double *out = profile->heavy + profile->count;
    vec counts = splat(1), share = splat(1), absorbed = absorbed_leverage(t, row);
    if (source->frequency) counts = weights_at(t, row), share = 1 / load(t->root + row);
    const vec fields[HR_HEAVY_FIELDS] = {
        h, counts, absorbed, source->groups ? load(t->values[source->groups] + row) : splat(-1)};
    FOR_UNROLLED (int j = 0; j < HR_HEAVY_FIELDS; j++)
        store(out + j * stride, compress(chosen, fields[j]));
    out += HR_HEAVY_FIELDS * stride;
    for (ptrdiff_t j = 0; j < k; j++)
        store(out + j * stride, compress(chosen, load(z + j * z_stride + row) * share));
    profile->count += __builtin_popcount(chosen);
}

/* Adds a tile. `leverage` is that of one observation, and zero in rows that do not count. It is
 * overwritten. */
static void add_to_profile(const tile *t, const double *z, int k, double *leverage,
                           hr_profile *profile) {
    const ptrdiff_t stride = t->shape.stride;
    const double threshold = profile->threshold;
    mask any_light = {0};
    for (int row = 0; row < t->shape.rows; row += LANES) {
        vec h = load(leverage + row), gap = 1 - h;
        mask heavy = (mask)(h > threshold);
        /* Only its leverage within the levels bounds a row's influence on the slopes. */
        if (t->source->leverage && threshold > 0)
            heavy &= (mask)(h - absorbed_leverage(t, row) > threshold) | (mask)(gap < NARROW_GAP);
        const mask light = (mask)(h > 0) & ~heavy;
        if (any(heavy) && profile->count + LANES <= profile->stride)
            keep_heavy_rows(t, row, lane_bits(heavy), z, k, h, profile);
        if (t->source->frequency) gap *= weights_at(t, row);
        store(leverage + row, keep(light, 1 / gap));
        any_light |= light;
    }
    for (ptrdiff_t j = 0; any(any_light) && j < k; j += PANEL)
        WITH_COUNT(k - j, add_fourth_powers, &t->shape, z + j * stride, k - (int)j,
                   profile->units + j * k + j, k, leverage, profile->light + j)
}

#endif
