cimport numpy as cnp

from hetreg._kernels.c cimport hr_solution


cdef class Solution:
    cdef cnp.ndarray values
    cdef hr_solution parts
    cdef readonly int k, status

    cdef const double *buffer_for(self, int n_columns) except NULL
    cdef cnp.ndarray view(self, double *start, int ndim, cnp.npy_intp size)
