#include "pair_meats.h"

#include "../kernels/vector.h"

/* Running sums start afresh after this many lengths of their window, so rounding cannot drift. */
#define FRESH_AFTER 32
#define PREFETCHED 24 /* rows */

/* Puts a row into the window's sums, or with a sign of -1 takes it out. */
INLINE void enter(ptrdiff_t k, const double *row, double sign, double age, double *restrict total,
                  double *restrict aged) {
    for (ptrdiff_t j = 0; j < k; j++) total[j] += sign * row[j], aged[j] += sign * age * row[j];
}

/* `total` and `aged` sum the window's scores, and its scores times their ages. */
INLINE void slide(const hr_series *s, ptrdiff_t k, ptrdiff_t first, ptrdiff_t last,
                  double *restrict products, double *restrict total, double *restrict aged) {
    const double *times = s->times, bandwidth = s->bandwidth, slope = 1 / bandwidth;
    ptrdiff_t oldest = first, fresh = first;
    while (oldest > 0 && times[first] - times[oldest - 1] < bandwidth) oldest--;
    for (ptrdiff_t i = first; i < last; i++) {
        const double *restrict row = s->scores + k * s->order[i];
        __builtin_prefetch(s->scores + k * s->order[MIN(i + PREFETCHED, last - 1)]);
        __builtin_prefetch(s->scores + k * s->order[MIN(i + PREFETCHED, last - 1)] + k - 1);
        double now = times[i], step = i > first ? now - times[i - 1] : 0;
        if (step >= bandwidth) oldest = i;
        for (ptrdiff_t j = 0; j < k; j++) aged[j] += step * total[j];
        for (; oldest < i && now - times[oldest] >= bandwidth; oldest++)
            enter(k, s->scores + k * s->order[oldest], -1, now - times[oldest], total, aged);
        if (i == first || i - fresh >= FRESH_AFTER * (i - oldest)) {
            for (ptrdiff_t j = 0; j < k; j++) total[j] = aged[j] = 0;
            for (fresh = oldest; fresh < i; fresh++)
                enter(k, s->scores + k * s->order[fresh], 1, now - times[fresh], total, aged);
        }
        for (ptrdiff_t a = 0; a < k; a++) {
            double earlier = (total[a] - aged[a] * slope) + row[a] / 2;
            for (ptrdiff_t b = 0; b < k; b++) products[a * k + b] += earlier * row[b];
        }
        for (ptrdiff_t j = 0; j < k; j++) products[k * k + j] += row[j] * row[j], total[j] += row[j];
    }
}

static void lagged_products(const hr_series *s, ptrdiff_t first, ptrdiff_t last, double *out) {
#define WIDTH(k) /* a known width keeps the sums in registers */                                   \
    case k: {                                                                                      \
        double products[k * k + k] = {0}, total[k] = {0}, aged[k] = {0};                           \
        slide(s, k, first, last, products, total, aged);                                           \
        memcpy(out, products, sizeof products);                                                    \
        return;                                                                                    \
    }
    switch (s->k) { WIDTH(2) WIDTH(3) WIDTH(4) WIDTH(5) WIDTH(6) }
    double *total = out + s->k * (s->k + 1);
    slide(s, s->k, first, last, out, total, total + s->k);
}

/* Adds each row's weights on the rows behind it, going in one direction, and sums their squares. */
static double sweep_weights(ptrdiff_t n, const double *times, ptrdiff_t direction, double bandwidth,
                            double *totals) {
    double ages = 0, squared_ages = 0, squares = 0, slope = (double)direction / bandwidth;
    for (ptrdiff_t i = 1, oldest = 0; i < n; i++) {
        double now = times[i * direction], step = (now - times[(i - 1) * direction]) * slope;
        squared_ages += step * (2 * ages + (double)(i - oldest) * step);
        ages += (double)(i - oldest) * step;
        if (step >= 1) oldest = i, ages = squared_ages = 0;
        for (double age; oldest < i && (age = (now - times[oldest * direction]) * slope) >= 1;) {
            ages -= age, squared_ages -= age * age;
            oldest++;
        }
        totals[i * direction] += (double)(i - oldest) - ages;
        squares += (double)(i - oldest) - 2 * ages + squared_ages;
    }
    return squares;
}

static double weight_totals(ptrdiff_t n, const double *times, double bandwidth, double *totals) {
    for (ptrdiff_t i = 0; i < n; i++) totals[i] = 1;
    double squares = sweep_weights(n, times, 1, bandwidth, totals);
    return (double)n + squares + sweep_weights(n, times + n - 1, -1, bandwidth, totals + n - 1);
}

enum { STRIPS = HR_LEAF / LANES, WAITING = 2 * HR_LEAF, MOST_TERMS = 16, DEEPEST = 64 };
#define HALF_TURN 3.14159265358979323846
#define BEYOND_DIAMETER 5 /* a squared chord */

/* The weight of a pair, from its squared chord c²: its angle is 2 asin(c / 2). */
typedef struct {
    double reach, angle; /* reach is the squared chord of the angle */
    int tapered, terms;  /* with no terms, the series would be too long */
    double series[MOST_TERMS]; /* of 2 asin(c / 2) / (c angle), in c² */
} taper;

static taper new_taper(const hr_places *places) {
    double chord = 2 * sin(places->angle / 2);
    taper t = {.angle = places->angle, .tapered = places->tapered, .series = {1 / places->angle}};
    t.reach = places->angle > HALF_TURN ? BEYOND_DIAMETER : fmax(chord * chord, DBL_MIN);
    double largest_term = 1;
    for (int j = 1; j < MOST_TERMS && !t.terms; j++) {
        double ratio = (2.0 * j - 1) * (2 * j - 1) / (8.0 * j * (2 * j + 1));
        t.series[j] = t.series[j - 1] * ratio;
        largest_term *= ratio * t.reach;
        if (largest_term < DBL_EPSILON / 4) t.terms = j;
    }
    return t;
}

/* The weights between one place, whose coordinates are HR_LEAF apart, and a whole leaf. */
INLINE void weigh(const taper *t, const double *place, const double *leaf, double share, vec *out) {
    vec squares[STRIPS], shares[STRIPS] = {{0}}; /* of the angle */
    FOR_UNROLLED (int s = 0; s < STRIPS; s++) {
        squares[s] = splat(0);
        FOR_UNROLLED (int axis = 0; axis < 3; axis++) {
            vec apart = load(leaf + axis * HR_LEAF + s * LANES) - place[axis * HR_LEAF];
            squares[s] = vfma(apart, apart, squares[s]);
        }
    }
    if (t->tapered && t->terms) {
        for (int j = t->terms - 1; j >= 0; j--)
            FOR_UNROLLED (int s = 0; s < STRIPS; s++)
                shares[s] = vfma(shares[s], squares[s], splat(t->series[j]));
        FOR_UNROLLED (int s = 0; s < STRIPS; s++) shares[s] *= vsqrt(squares[s]);
    } else if (t->tapered) {
        FOR_UNROLLED (int s = 0; s < STRIPS; s++) {
            double lanes[LANES];
            store(lanes, vmin(vsqrt(squares[s]) / 2, splat(1)));
            for (int i = 0; i < LANES; i++) lanes[i] = 2 * asin(lanes[i]) / t->angle;
            shares[s] = load(lanes);
        }
    }
    FOR_UNROLLED (int s = 0; s < STRIPS; s++)
        out[s] = keep((mask)(squares[s] < t->reach), (1 - shares[s]) * share);
}

static void add_weighted(int count, vec weights[][STRIPS], const double **rows, ptrdiff_t k,
                         double *sums) {
    for (ptrdiff_t column = 0; column < k; column++, sums += HR_LEAF) {
        vec total[STRIPS] = {{0}};
        for (int j = 0; j < count; j++)
            FOR_UNROLLED (int s = 0; s < STRIPS; s++)
                total[s] = vfma(weights[j][s], splat(rows[j][column]), total[s]);
        FOR_UNROLLED (int s = 0; s < STRIPS; s++)
            store(sums + s * LANES, load(sums + s * LANES) + total[s]);
    }
}

static double squared_gap(const double *box, const double *other) {
    double square = 0;
    for (int axis = 0; axis < 3; axis++) {
        double gap = MAX(box[axis] - other[axis + 3], other[axis] - box[axis + 3]);
        square += gap > 0 ? gap * gap : 0;
    }
    return square;
}

/* A bit for each place of a leaf that is within reach of a box. */
INLINE uint32_t within_reach(const double *leaf, const double *box, double reach) {
    uint32_t near = 0;
    FOR_UNROLLED (int s = 0; s < STRIPS; s++) {
        vec square = splat(0);
        FOR_UNROLLED (int axis = 0; axis < 3; axis++) {
            vec at = load(leaf + axis * HR_LEAF + s * LANES);
            vec gap = vmax(vmax(box[axis] - at, at - box[axis + 3]), splat(0));
            square = vfma(gap, gap, square);
        }
        near |= lane_bits((mask)(square < reach)) << (s * LANES);
    }
    return near;
}

static void nearby_sums(const hr_places *places, ptrdiff_t leaf, ptrdiff_t k, const double *values,
                        double *sums) {
    const taper t = new_taper(places);
    const double *box = places->boxes + 6 * (places->first_leaf + leaf), *rows[WAITING];
    vec weights[WAITING][STRIPS];
    ptrdiff_t nodes[DEEPEST] = {1};
    int count = 0;
    for (int depth = 1; depth > 0;) {
        ptrdiff_t node = nodes[--depth], other = node - places->first_leaf;
        if (!(squared_gap(box, places->boxes + 6 * node) < t.reach)) continue;
        if (other < 0) {
            nodes[depth++] = 2 * node + 1;
            nodes[depth++] = 2 * node;
            continue;
        }
        if (places->halved && other > leaf) break; /* the leaves come in order */
        const double *points = places->points + 3 * HR_LEAF * other;
        double share = places->halved && other == leaf ? 0.5 : 1;
        for (uint32_t near = within_reach(points, box, t.reach); near; near &= near - 1) {
            int j = __builtin_ctz(near);
            weigh(&t, points + j, places->points + 3 * HR_LEAF * leaf, share, weights[count]);
            rows[count++] = values + (other * HR_LEAF + j) * k;
        }
        if (count > WAITING - HR_LEAF) {
            add_weighted(count, weights, rows, k, sums);
            count = 0;
        }
    }
    add_weighted(count, weights, rows, k, sums);
}

HR_DEFINE_JOB(pair_meats) = {lagged_products, weight_totals, nearby_sums};
