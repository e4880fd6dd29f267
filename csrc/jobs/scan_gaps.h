/* The covariates' fit to the rows that one candidate has, from their fit to all rows. */
#ifndef HR_SCAN_GAPS_H
#define HR_SCAN_GAPS_H

#include "scan_state.h"

/* Gaps may inflate the covariates' variances, or deflate the total sum of squares, this much. */
#define MOST_GAP_INFLATION 1e4
/* Rows that change their basis together, within the L1 cache. */
enum { REBASED_ROWS = 128 };

/* Takes a candidate's gaps out of the Gram matrix of [z, e], and out of the statistics. */
static void remove_gaps(job *j, const candidate *c, base_fit *own) {
    const ptrdiff_t width = j->rank + 1, stride = j->stride;
    double *restrict gram = j->own_gram, *restrict gap_rows = j->own_columns,
                     *statistics = own->statistics;
    double response_sum = 0;
    ptrdiff_t n_gaps = 0;
    for (ptrdiff_t strip = 0; strip < j->rows / LANES; strip++)
        for (unsigned gaps = c->gaps[strip]; gaps; gaps &= gaps - 1) {
            const ptrdiff_t row = strip * LANES + __builtin_ctz(gaps);
            const double root = shared_column(j, HR_SCAN_ROOT)[row];
            const double y = shared_column(j, HR_SCAN_RESPONSE)[row];
            const double count = shared_column(j, HR_SCAN_LOSABLE)[row];
            statistics[HR_N_MISSING] += count;
            statistics[HR_N] -= root > 0 ? count : 0;
            statistics[HR_SUM_WEIGHTS] -= root * root;
            statistics[HR_TSS] -= y * y;
            response_sum += root * y;
            for (ptrdiff_t i = 0; i < width; i++)
                gap_rows[i * stride + n_gaps] = own->columns[i * stride + row];
            n_gaps++;
        }
    const tile_shape shape = {.rows = (int)whole_steps(n_gaps, STRIP), .stride = stride};
    for (ptrdiff_t i = 0; i < width; i++)
        memset(gap_rows + i * stride + n_gaps, 0, sizeof(double) * (shape.rows - n_gaps));
    memset(gram, 0, sizeof(double) * width * width);
    add_gram(&shape, gap_rows, (int)width, gram);
    for (ptrdiff_t i = 0; i < width * width; i++) gram[i] = -gram[i];
    for (ptrdiff_t i = 0; i < width; i++) gram[i * width + i] += 1;
    statistics[HR_TSS] -= response_sum * response_sum / statistics[HR_SUM_WEIGHTS];
}

/* Sets the upper triangle that makes z orthonormal again, and e orthogonal to it, by Gram-Schmidt
 * in the inner product of that matrix. Returns the sum of the inflated variances. */
static double restore_basis(job *j) {
    const ptrdiff_t width = j->rank + 1;
    double inflation = 0;
    memset(j->own_basis, 0, sizeof(double) * width * width);
    for (ptrdiff_t b = 0; b < width; b++) {
        const double *products = j->own_gram + b * width;
        double *column = j->own_basis + b * width, left = products[b];
        column[b] = 1;
        for (ptrdiff_t a = 0; a < b; a++) {
            const double *earlier = j->own_basis + a * width, along = dot(earlier, products, a + 1);
            for (ptrdiff_t i = 0; i <= a; i++) column[i] -= along * earlier[i];
            left -= along * along;
        }
        if (b == j->rank) break;
        const double scale = 1 / sqrt(left);
        for (ptrdiff_t i = 0; i <= b; i++) column[i] *= scale;
        inflation += dot(column, column, b + 1);
    }
    return inflation;
}

/* Restricts the shared fit to the rows that a candidate has. Returns whether that is accurate. */
static int restrict_base(job *j, candidate *c, base_fit *own) {
    const double *shared = j->covariates->statistics;
    const ptrdiff_t stride = j->stride, width = j->rank + 1;
    if (!shared[HR_HAS_CONSTANT]) return 0;
    remove_gaps(j, c, own);
    own->inflation = restore_basis(j) / j->rank;
    if (!(own->inflation * j->rank < MOST_GAP_INFLATION &&
          own->statistics[HR_TSS] * MOST_GAP_INFLATION > shared[HR_TSS]))
        return 0;
    for (ptrdiff_t b = j->rank - 1; b >= 0; b--)
        c->effects[b] = dot(j->own_basis + b * width, c->effects, b + 1);
    const mask lane_bit = ((mask){0} + 1) << __builtin_convertvector(lane_numbers(), mask);
    const double *shared_z = own->columns;
    const uint8_t *gaps = c->gaps;
    for (ptrdiff_t first = 0; first < j->rows; first += REBASED_ROWS) {
        const tile_shape shape = {.rows = (int)MIN(REBASED_ROWS, j->rows - first),
                                  .stride = stride};
        double *z = j->own_columns + first;
        for (ptrdiff_t row = 0; row < shape.rows; row += STRIP) {
            mask present[DEPTH];
            FOR_UNROLLED (int d = 0; d < DEPTH; d++) present[d] = (lane_bit & *gaps++) == 0;
            for (ptrdiff_t at = row; at < width * stride; at += stride)
                FOR_UNROLLED (int d = 0; d < DEPTH; d++)
                    store(z + at + d * LANES,
                          keep(present[d], load(shared_z + first + at + d * LANES)));
        }
        multiply_upper(&shape, z, (int)width, j->own_basis);
        for (ptrdiff_t row = 0; row < shape.rows; row += LANES)
            store(z + width * stride + row, row_norms(z + row, stride, j->rank));
    }
    own->columns = j->own_columns;
    return 1;
}

#endif
