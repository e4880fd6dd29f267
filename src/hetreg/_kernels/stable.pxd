# The types of csrc/include/hetreg.h, which is all that another package's build includes.
from libc.stddef cimport ptrdiff_t
from libc.stdint cimport int64_t


cdef extern from "hetreg.h" nogil:
    ctypedef enum hr_cov:
        HR_NONE, HR_CLASSICAL, HR_HC0, HR_HC1, HR_HC2, HR_HC3, HR_HC4, HR_HC4M, HR_HC5

    ctypedef enum hr_status:
        HR_OK, HR_COLLINEAR, HR_LEVERAGE_ONE, HR_PERFECT_FIT, HR_TOO_FEW_ROWS, HR_BAD_VALUE
        HR_OUT_OF_RANGE, HR_BAD_ARGUMENT

    ctypedef struct hr_data:
        int64_t n
        int p, frequency
        const double *x
        const double *y
        const double *weights
        ptrdiff_t row_stride, column_stride, y_stride, weight_stride
