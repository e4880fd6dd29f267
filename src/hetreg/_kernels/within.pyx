"""Loops over a table of cells, for several absorbed factors. The caller vouches for all codes."""
import numpy as np

from libc.stdint cimport int32_t, int64_t

from hetreg._kernels.c cimport hr_kernels
from hetreg._kernels.target cimport kernels


cdef extern from "jobs/within.h" nogil:
    enum: HR_SWEEP_WIDTH

    ctypedef struct hr_cells:
        const int64_t *starts
        const int64_t *anchors
        const int32_t *codes
        const double *weights
        int n_others

    ctypedef struct hr_within:
        void (*sweep)(const hr_cells *, int64_t, int64_t, const double *, const double *,
                      double *, double *, double *) noexcept nogil

    const hr_within *hr_find_within(const hr_kernels *)

SWEEP_WIDTH = HR_SWEEP_WIDTH


def level_totals(const int32_t[::1] codes, const double[::1] weights, Py_ssize_t n_levels):
    """Each level's total of the positive weights, and its number of them."""
    cdef double[:, ::1] totals = np.zeros((n_levels, 2))
    cdef Py_ssize_t i
    with nogil:
        for i in range(codes.shape[0]):
            if weights[i] > 0:
                totals[codes[i], 0] += weights[i]
                totals[codes[i], 1] += 1
    return np.asarray(totals).T.copy()


def sorted_places(const int32_t[::1] codes, const double[::1] weights, const int64_t[::1] starts):
    """Each cell's place in the order of the codes; -1 unless its weight is positive."""
    cdef int64_t[::1] free = np.array(starts), places = np.empty(codes.shape[0], dtype=np.int64)
    cdef Py_ssize_t i
    with nogil:
        for i in range(codes.shape[0]):
            places[i] = -1
            if weights[i] > 0:
                places[i] = free[codes[i]]
                free[codes[i]] += 1
    return np.asarray(places)


def place_codes(const int32_t[::1] codes, int offset, const int64_t[::1] places, int32_t[:] out):
    cdef Py_ssize_t i
    with nogil:
        for i in range(places.shape[0]):
            if places[i] >= 0:
                out[places[i]] = codes[i] + offset


def place_values(const double[:, :] columns, const double[::1] centre, const int64_t[::1] places,
                 double[:, ::1] out):
    """Lay out columns - centre with a row for each cell, in order."""
    cdef Py_ssize_t i, j
    with nogil:
        for i in range(places.shape[0]):
            if places[i] >= 0:
                for j in range(columns.shape[0]):
                    out[places[i], j] = columns[j, i] - centre[j]


cdef inline int32_t root_of(int32_t *parents, int32_t node) noexcept nogil:
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node


cdef class Cells:
    """See hr_cells. The other factors have `size` levels in all."""

    cdef const int64_t[::1] starts
    cdef int64_t[::1] heaviest
    cdef const int32_t[:, ::1] codes
    cdef const double[::1] weights
    cdef Py_ssize_t size, n_levels
    cdef hr_cells c

    def __init__(self, starts, codes, weights, Py_ssize_t size):
        self.starts, self.codes, self.weights, self.size = starts, codes, weights, size
        self.n_levels = len(starts) - 1
        self.heaviest = np.array(starts[:self.n_levels])
        cdef Py_ssize_t level, cell
        with nogil:
            for level in range(self.n_levels):
                for cell in range(self.starts[level], self.starts[level + 1]):
                    if self.weights[cell] > self.weights[self.heaviest[level]]:
                        self.heaviest[level] = cell
        self.c = hr_cells(&self.starts[0], &self.heaviest[0], &self.codes[0, 0], &self.weights[0],
                          self.codes.shape[1])

    @property
    def anchors(self):
        return np.asarray(self.heaviest)

    def sweep(self, int64_t first, int64_t last, const double[:, ::1] values,
              const double[:, ::1] effects, double[:, ::1] means):
        """See hr_within. Gives the totals, with the sums of squares in one more row."""
        cdef double[:, ::1] totals = np.zeros((self.size + 1, HR_SWEEP_WIDTH))
        cdef const double *given = NULL if values is None else <double *>&values[0, 0]
        cdef double *wanted = NULL if means is None else &means[0, 0]
        with nogil:
            hr_find_within(kernels()).sweep(&self.c, first, last, given, &effects[0, 0], wanted,
                                            &totals[0, 0], &totals[self.size, 0])
        return np.asarray(totals)

    def diagonal(self):
        """Each other level's sum of a (W - a) / W, where it has the weight a of a level's W."""
        cdef double[::1] diagonal = np.zeros(self.size), shared = np.zeros(self.size)
        cdef Py_ssize_t level, cell, f
        cdef int32_t code, anchor
        cdef double total, elsewhere
        with nogil:
            for level in range(self.n_levels):
                for f in range(self.c.n_others):
                    anchor, elsewhere = self.codes[self.heaviest[level], f], 0
                    for cell in range(self.starts[level], self.starts[level + 1]):
                        code = self.codes[cell, f]
                        shared[code] += self.weights[cell]
                        elsewhere += self.weights[cell] * (code != anchor)
                    total = shared[anchor] + elsewhere
                    diagonal[anchor] += shared[anchor] / total * elsewhere
                    shared[anchor], total = 0, 1 / total
                    for cell in range(self.starts[level], self.starts[level + 1]):
                        code = self.codes[cell, f]
                        diagonal[code] += shared[code] * (1 - shared[code] * total)
                        shared[code] = 0
        return np.asarray(diagonal)

    def components(self, int f, int g, Py_ssize_t n_nodes):
        """Give each other level the first one that it is connected to.

        Cells join factors f and g, which have `n_nodes` levels. If these are the same factor, the
        largest factor's levels join its own.
        """
        cdef int32_t[::1] parents = np.arange(self.size, dtype=np.int32)
        cdef Py_ssize_t level, cell
        cdef int32_t a, b
        with nogil:
            for level in range(self.n_levels):
                if n_nodes == 1:
                    break
                for cell in range(self.starts[level], self.starts[level + 1]):
                    a = root_of(&parents[0], self.codes[cell, f])
                    b = root_of(&parents[0], self.codes[self.starts[level] if f == g else cell, g])
                    if a != b:
                        parents[max(a, b)] = min(a, b)
                        n_nodes -= 1
            for a in range(self.size):
                parents[a] = root_of(&parents[0], a)
        return np.asarray(parents)

    def offsets_from_anchors(self):
        """Each level's weighted mean of d - d(anchor), with d a cell's dummies, as CSR arrays."""
        cdef Py_ssize_t most = (self.codes.shape[0] + self.n_levels) * self.c.n_others
        cdef double[::1] data = np.empty(most)
        cdef int32_t[::1] indices = np.empty(most, dtype=np.int32)
        cdef int64_t[::1] ends = np.zeros(self.n_levels + 1, dtype=np.int64)
        cdef int64_t[::1] places = np.full(self.size, -1, dtype=np.int64)
        cdef Py_ssize_t level, cell, f, side, used = 0
        cdef int32_t[2] pair
        cdef double total
        with nogil:
            for level in range(self.n_levels):
                total = 0
                for cell in range(self.starts[level], self.starts[level + 1]):
                    total += self.weights[cell]
                    for f in range(self.c.n_others):
                        pair[0], pair[1] = self.codes[cell, f], self.codes[self.heaviest[level], f]
                        for side in range(2 if pair[0] != pair[1] else 0):
                            if places[pair[side]] < ends[level]:
                                places[pair[side]], indices[used], data[used] = used, pair[side], 0
                                used += 1
                            data[places[pair[side]]] += (1 - 2 * side) * self.weights[cell]
                for cell in range(ends[level], used):
                    data[cell] /= total
                ends[level + 1] = used
        return np.asarray(data[:used]), np.asarray(indices[:used]), np.asarray(ends)


def peel_singletons(const int32_t[:, ::1] codes, const double[::1] counts, Py_ssize_t n_levels):
    """Remove observations that are alone in a level, until none is. Levels are numbered end to end.

    Gives their number, and the observations that each level has left.
    """
    cdef double[::1] left = np.zeros(n_levels)
    cdef int64_t[::1] cells = np.zeros(n_levels, dtype=np.int64)  # the XOR of each level's
    cdef int32_t[::1] stack = np.empty(n_levels, dtype=np.int32)
    cdef Py_ssize_t cell, f, level, height = 0, removed = 0
    with nogil:
        for cell in range(codes.shape[0]):
            for f in range(codes.shape[1]):
                left[codes[cell, f]] += counts[cell]
                cells[codes[cell, f]] ^= cell
        for level in range(n_levels):
            if left[level] == 1:
                stack[height] = level
                height += 1
        while height:
            height -= 1
            if left[stack[height]] != 1:
                continue
            cell = cells[stack[height]]
            removed += 1
            for f in range(codes.shape[1]):
                level = codes[cell, f]
                left[level] -= 1
                cells[level] ^= cell
                if left[level] == 1:
                    stack[height] = level
                    height += 1
    return removed, np.asarray(left)


def sparse_quadratics(const double[:, ::1] matrix, const double[::1] data,
                      const int32_t[::1] indices, const int64_t[::1] ends):
    """Give v' matrix v for each row v of CSR arrays."""
    cdef double[::1] out = np.zeros(ends.shape[0] - 1)
    cdef Py_ssize_t row, i, j
    cdef double inner
    with nogil:
        for row in range(out.shape[0]):
            for i in range(ends[row], ends[row + 1]):
                inner = 0
                for j in range(ends[row], ends[row + 1]):
                    inner += matrix[indices[i], indices[j]] * data[j]
                out[row] += inner * data[i]
    return np.asarray(out)


def row_quadratics(const double[:, ::1] matrix, const double[::1] data,
                   const int32_t[::1] indices, const int64_t[::1] ends, const int32_t[::1] levels,
                   const int32_t[:, ::1] codes, const int32_t[:, ::1] anchors):
    """Give e' matrix (e - 2 v), for e = d(codes) - d(anchors) and the CSR row v of each level."""
    cdef double[::1] out = np.zeros(levels.shape[0])
    cdef Py_ssize_t row, level, f, j
    cdef const double *plus
    cdef const double *minus
    cdef double total
    with nogil:
        for row in range(out.shape[0]):
            level, total = levels[row], 0
            for f in range(codes.shape[1]):
                if codes[row, f] == anchors[level, f]:
                    continue
                plus, minus = &matrix[codes[row, f], 0], &matrix[anchors[level, f], 0]
                for j in range(codes.shape[1]):
                    total += (plus[codes[row, j]] - minus[codes[row, j]]) - (
                        plus[anchors[level, j]] - minus[anchors[level, j]])
                for j in range(ends[level], ends[level + 1]):
                    total -= 2 * data[j] * (plus[indices[j]] - minus[indices[j]])
            out[row] = total
    return np.asarray(out)
