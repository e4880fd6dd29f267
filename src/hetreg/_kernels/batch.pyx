"""Loops over many fits, without the GIL."""
import numpy as np

cimport numpy as cnp
from libc.stdint cimport int32_t, int64_t, uint8_t

from hetreg._kernels cimport c
from hetreg._kernels.buffers cimport doubles, new_doubles
from hetreg._kernels.rows cimport Rows
from hetreg._kernels.solution cimport Solution
from hetreg._kernels.target cimport kernels

cnp.import_array()

STATISTICS = ("n", "n_missing", "rank", "rss", "tss", "has_constant", "sum_weights")


def sort_rows(const int32_t[::1] codes, Py_ssize_t n_groups):
    """A stable counting sort: each group's first row, and each row's new position.

    The positions are None if the rows are in order already. A negative code keeps position -1.
    """
    cdef int64_t[::1] offsets = np.zeros(n_groups + 2, dtype=np.int64), position, cursor
    cdef Py_ssize_t row, group
    cdef int32_t previous = 0
    cdef bint in_order = True
    for row in range(codes.shape[0]):
        if not -1 <= codes[row] < n_groups:
            raise IndexError("a code is out of range")
        offsets[codes[row] + 2] += 1
        in_order &= codes[row] >= previous
        previous = codes[row]
    offsets[1] = 0
    for group in range(n_groups):
        offsets[group + 2] += offsets[group + 1]
    if in_order:
        return np.asarray(offsets[1:]), None
    position, cursor = np.empty(codes.shape[0], dtype=np.int64), offsets[1:].copy()
    with nogil:
        for row in range(codes.shape[0]):
            position[row] = -1
            if codes[row] >= 0:
                position[row] = cursor[codes[row]]
                cursor[codes[row]] += 1
    return np.asarray(offsets[1:]), np.asarray(position)


def scatter(Py_ssize_t start, Py_ssize_t stop, Rows rows not None, const int64_t[::1] position,
            cnp.ndarray out):
    """Copies rows to the positions that sort_rows gave them."""
    cdef cnp.ndarray work = rows.workspace(start, stop)
    cdef double *packed = doubles(out, 0)
    with nogil:
        kernels().scatter(&rows.c, start, stop, &position[0], packed, <double *>work.data)


def fit_groups(Rows rows not None, const int64_t[::1] offsets, Py_ssize_t first, Py_ssize_t last,
               bint intercept, int cov, cnp.ndarray coef, cnp.ndarray se, cnp.ndarray vcov,
               cnp.ndarray statistics, uint8_t[::1] status):
    cdef c.hr_fits out
    cdef size_t k = rows.c.n_columns - 1 + intercept
    out.count = status.shape[0]
    if not (0 <= first < last <= out.count == len(offsets) - 1 and offsets[last] <= rows.n_rows):
        raise IndexError(f"groups {first} to {last}")
    out.intercept = intercept
    out.cov = <c.hr_cov>cov
    out.coef = doubles(coef, out.count * k)
    out.se = doubles(se, out.count * k)
    out.vcov = NULL if vcov is None else doubles(vcov, out.count * k * k)
    out.statistics = doubles(statistics, out.count * c.HR_N_STATISTICS)
    out.status = &status[0]
    cdef cnp.ndarray work = new_doubles(kernels().fits_work_size(&rows.c))
    with nogil:
        kernels().fits(&rows.c, &offsets[0], first, last, &out, <double *>work.data)


def response_sums(Py_ssize_t start, Py_ssize_t stop, Rows rows not None, Rows responses not None,
                  Solution solution not None, cnp.ndarray origin, cnp.ndarray effects, int cov,
                  double top_leverage):
    cdef size_t count = responses.c.n_columns
    if not 0 <= start <= stop <= rows.n_rows == responses.n_rows:
        raise IndexError(f"rows {start} to {stop}")
    cdef const double *solved = solution.buffer_for(rows.c.n_columns)
    cdef const double *origins = doubles(origin, count)
    cdef const double *known = NULL if effects is None else doubles(effects, count * solution.k)
    cdef cnp.ndarray state = new_doubles(c.hr_responses_size(solution.k, count))
    cdef cnp.ndarray work = new_doubles(kernels().responses_work_size(&rows.c, &responses.c))
    with nogil:
        kernels().responses(&rows.c, &responses.c, start, stop, solved, origins, known,
                            <c.hr_cov>cov, top_leverage, <double *>state.data, <double *>work.data)
    return state


def t_tails(cnp.ndarray t not None, cnp.ndarray df, cnp.ndarray out):
    """Two-sided p-values of a matrix, with one df to a row."""
    cdef Py_ssize_t count = t.size, repeat = count // len(t)
    cdef const double *values = doubles(t, count)
    cdef const double *degrees = doubles(df, len(t))
    cdef double *tails = doubles(out, count)
    with nogil:
        kernels().t_tails(count, values, degrees, repeat, tails)
