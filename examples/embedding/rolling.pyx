# cython: boundscheck=False, wraparound=False
"""A package that embeds hetreg: rolling regressions, and a fit over chunks."""
import numpy as np

cimport hetreg.cython_api as hr


cdef hr.hr_data rows(const double[:, ::1] X, const double[::1] y, Py_ssize_t start,
                     Py_ssize_t n) noexcept nogil:
    cdef hr.hr_data data
    data.n, data.p = n, X.shape[1]
    data.x, data.row_stride, data.column_stride = &X[start, 0], X.shape[1], 1
    data.y, data.y_stride = &y[start], 1
    data.weights, data.weight_stride, data.frequency = NULL, 0, 0
    return data


def windows(const double[:, ::1] X, const double[::1] y, Py_ssize_t width):
    """Coefficients, HC3 errors and a status for each window. Threads can call it at once."""
    cdef Py_ssize_t i, count = len(y) - width + 1, k = X.shape[1] + 1
    cdef double[:, ::1] coef = np.empty((count, k)), se = np.empty((count, k))
    cdef double[::1] work = np.empty(hr.work_doubles(k - 1))
    cdef int[::1] status = np.empty(count, dtype=np.intc)
    cdef hr.hr_data data
    with nogil:
        for i in range(count):
            data = rows(X, y, i, width)
            status[i] = hr.fit(&data, True, hr.HR_HC3, &coef[i, 0], &se[i, 0], NULL, &work[0])
    return np.asarray(coef), np.asarray(se), np.asarray(status)


def in_halves(const double[:, ::1] X, const double[::1] y):
    """Coefficients and their HC1 covariance, from two states that are merged."""
    cdef int p = X.shape[1]
    cdef double[:, ::1] states = np.zeros((2, hr.state_doubles(p))), vcov = np.empty((p + 1, p + 1))
    cdef double[::1] work = np.empty(hr.work_doubles(p)), meat = np.zeros(hr.meat_doubles(p))
    cdef double[::1] solution = np.empty(hr.solution_doubles(p))
    cdef double[::1] coef = np.empty(p + 1), se = np.empty(p + 1)
    cdef hr.hr_data halves[2]
    halves[0] = rows(X, y, 0, len(y) // 2)
    halves[1] = rows(X, y, len(y) // 2, len(y) - len(y) // 2)
    for i in range(2):
        check(hr.accumulate(&states[i, 0], &halves[i], &work[0]))
    hr.merge(p, &states[0, 0], &states[1, 0], &work[0])
    check(hr.solve(p, True, &states[0, 0], &solution[0], &coef[0], &work[0]))
    for i in range(2):
        check(hr.accumulate_meat(&meat[0], &solution[0], hr.HR_HC1, &halves[i], &work[0]))
    check(hr.sandwich(&solution[0], &meat[0], hr.HR_HC1, &se[0], &vcov[0, 0], &work[0]))
    return np.asarray(coef), np.asarray(vcov)


cdef check(hr.hr_status status):
    if status != hr.HR_OK:
        raise ValueError(f"hetreg status {status}")
