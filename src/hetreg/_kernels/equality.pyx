"""The Monte Carlo loop of the test that regressions are equal."""
cimport numpy as cnp
from cpython.pycapsule cimport PyCapsule_GetPointer
from libc.string cimport memset
from numpy.random cimport bitgen_t
from numpy.random.c_distributions cimport random_chisquare, random_standard_normal_fill

from hetreg._kernels cimport c
from hetreg._kernels.buffers cimport doubles, new_doubles
from hetreg._kernels.target cimport kernels

cnp.import_array()


def count_exceedances(bit_generator, cnp.ndarray roots not None, cnp.ndarray precisions,
                      const double[::1] dof, bint fiducial, double observed, Py_ssize_t draws):
    """Counts the draws of Q that reach `observed`. No other thread may use the generator."""
    cdef bitgen_t *bits = <bitgen_t *>PyCapsule_GetPointer(bit_generator.capsule, "BitGenerator")
    cdef Py_ssize_t group, d, count = 0, p = roots.shape[1], size = (1 + p + p * p) * c.HR_DRAWS
    cdef const double *root = doubles(roots, dof.shape[0] * p * p)
    cdef const double *precision = doubles(precisions, dof.shape[0] * p * p)
    cdef cnp.ndarray work = new_doubles(size + (p + 1) * c.HR_DRAWS)
    cdef double *state = <double *>work.data
    cdef double *chi_squares = state + size
    cdef double *normals = chi_squares + c.HR_DRAWS
    with nogil:
        while draws > 0:
            memset(state, 0, size * sizeof(double))
            for group in range(dof.shape[0]):
                random_standard_normal_fill(bits, p * c.HR_DRAWS, normals)
                for d in range(c.HR_DRAWS):
                    chi_squares[d] = random_chisquare(bits, dof[group]) / dof[group]
                kernels().add_group_draws(p, fiducial, root + group * p * p,
                                          precision + group * p * p, normals, chi_squares, state)
            kernels().finish_draws(p, fiducial, state)
            for d in range(min(draws, <Py_ssize_t>c.HR_DRAWS)):
                count += not state[d] < observed
            draws -= c.HR_DRAWS
    return count
