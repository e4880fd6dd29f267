cimport numpy as cnp

from hetreg._kernels.c cimport hr_rows


cdef class Rows:
    cdef hr_rows c
    cdef void *memory
    cdef list ordered
    cdef readonly Py_ssize_t n_rows
    cdef readonly double cost

    cdef cnp.ndarray workspace(self, Py_ssize_t start, Py_ssize_t stop)
