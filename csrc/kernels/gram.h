/* Folds many rows into an R factor through their Gram matrix, at half the cost of reflections.
 *
 * The factor so far gives a unit triangle U for which A = Q U has nearly orthogonal Q. Q comes by
 * substitution, which is backward stable, and then R = chol(Q'Q) U. This is kept only if Q proves
 * well conditioned, so that squaring it has cost no digit. */
#ifndef HR_GRAM_H
#define HR_GRAM_H
#include "tile.h"

/* The least eigenvalue allowed in Q'Q, scaled to a unit diagonal. */
#define LEAST_EIGENVALUE (1.0 / 16)
/* Leading columns are left as they are while the rows so far give them this one. */
#define HARMLESS_EIGENVALUE (1.0 / 5)

/* root'root = gram, with `margin` times its diagonal taken off. Returns how many leading columns
 * have such a root. A column of zeros gets a row of zeros. */
static int cholesky(const double *gram, ptrdiff_t m, double margin, double *root) {
    for (ptrdiff_t j = 0; j < m; j++) {
        const double *own = root + j * m, squares = gram[j * m + j];
        double pivot = squares * (1 - margin) - dot(own, own, j);
        if (squares != 0 && !(pivot > NEGLIGIBLE_SQUARES && pivot < INFINITY)) return (int)j;
        double scale = squares != 0 ? 1 / (root[j * m + j] = sqrt(pivot)) : (root[j * m + j] = 0);
        for (ptrdiff_t c = j + 1; c < m; c++)
            root[c * m + j] = (gram[c * m + j] - dot(own, root + c * m, j)) * scale;
    }
    return (int)m;
}

/* Minus U, for the columns from `first` on: each one's coefficients on the earlier columns of Q. */
static void find_gains(const double *r, ptrdiff_t stride, int m, int first, double *gains) {
    for (ptrdiff_t j = first; j < m; j++) {
        double *gain = gains + j * m;
        for (ptrdiff_t i = j - 1; i >= 0; i--) {
            double left = r[j * stride + i], pivot = r[i * stride + i];
            for (ptrdiff_t c = i + 1; c < first; c++) left += r[c * stride + i] * gain[c];
            gain[i] = pivot != 0 ? -left / pivot : 0;
        }
    }
}

/* Folds the tiles before row `end` into `r`. If that would cost digits, it returns 0 and leaves
 * `r` as it was. With `wary`, no column counts as harmless. */
static int fold_by_gram(tile *t, int64_t end, int wary, const double *shift, double *r) {
    const int m = t->source->n_columns + 1;
    const ptrdiff_t stride = t->shape.stride;
    double *centre = t->work, *gains = centre + m, *gram = gains + m * m, *root = gram + m * m;
    t->shape.rows = round_up(m, STRIP); /* the first tile is the factor itself, centred */
    for (ptrdiff_t j = 0; j < m; j++) {
        memset(slot(t, j), 0, sizeof(double) * t->shape.rows);
        memcpy(slot(t, j), r + j * m, sizeof(double) * (j + 1));
        centre[j] = j ? shift[j] + r[j * m] / r[0] : 0;
        slot(t, j)[0] += (shift[j] - centre[j]) * r[0];
    }
    memset(gram, 0, sizeof(double) * m * m);
    add_gram(&t->shape, t->slots, m, gram);
    const int first = wary ? 0 : cholesky(gram, m, HARMLESS_EIGENVALUE, root);
    find_gains(t->slots, stride, m, first, gains);
    memset(gram, 0, sizeof(double) * m * m);
    do {
        substitute(&t->shape, t->slots, first, m, gains);
        add_gram(&t->shape, t->slots, m, gram);
    } while (t->row + t->n < end && next_tile(t, centre + 1));
    if (cholesky(gram, m, LEAST_EIGENVALUE, root) < m || cholesky(gram, m, 0, root) < m) return 0;
    for (ptrdiff_t j = 0; j < m; j++) {
        double *column = memcpy(r + j * m, root + j * m, sizeof(double) * (j + 1));
        for (ptrdiff_t c = 0; j >= first && c < j; c++)
            for (ptrdiff_t i = 0; i <= c; i++) column[i] -= root[c * m + i] * gains[j * m + c];
        column[0] += (centre[j] - shift[j]) * r[0];
    }
    return 1;
}

#endif
