cimport numpy as cnp

from hetreg._kernels.c cimport hr_extras, hr_rows
from hetreg._kernels.solution cimport Solution


cdef class Rows:
    cdef hr_rows c
    cdef void *memory
    cdef list ordered
    cdef readonly Py_ssize_t n_rows
    cdef readonly double cost

    cdef cnp.ndarray workspace(self, Py_ssize_t start, Py_ssize_t stop)
    cdef cnp.ndarray meat_state(self, Py_ssize_t start, Py_ssize_t stop, Solution solution,
                                int cov, double top_leverage, hr_extras extras)
