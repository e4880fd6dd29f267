"""SciPy's BLAS and LAPACK, in a module of their own because importing them is slow."""
from scipy.linalg.cython_blas cimport dsyrk, dtrmm
from scipy.linalg.cython_lapack cimport dtpqrt

from hetreg._kernels.c cimport hr_blas

cdef hr_blas routines
routines.dsyrk = dsyrk
routines.dtrmm = dtrmm
routines.dtpqrt = dtpqrt

ADDRESS = <size_t>&routines
