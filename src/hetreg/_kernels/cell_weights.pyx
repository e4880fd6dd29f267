"""Many responses on one design, each with its own weights and gaps."""
cimport numpy as cnp
from libc.stddef cimport ptrdiff_t
from libc.stdint cimport int64_t, uint8_t

from hetreg._kernels cimport c
from hetreg._kernels.buffers cimport doubles, new_doubles
from hetreg._kernels.solution cimport Solution
from hetreg._kernels.target cimport kernels

cnp.import_array()


cdef extern from "jobs/cell_weights.h" nogil:
    ctypedef struct hr_cells:
        const char *data
        ptrdiff_t row_stride, stride

    ctypedef struct hr_shared_design:
        ptrdiff_t n
        int k
        double level
        const int64_t *rows
        const double *z
        const double *products
        const double *bread
        hr_cells y, weights

    ctypedef struct hr_cell_weights:
        size_t (*work_size)(const hr_shared_design *) noexcept nogil
        void (*fit)(const hr_shared_design *, ptrdiff_t, ptrdiff_t, const c.hr_fits *, uint8_t *,
                    double *) noexcept nogil

    const hr_cell_weights *hr_find_cell_weights(const c.hr_kernels *)


cdef hr_cells cells_of(cnp.ndarray matrix, Py_ssize_t last_row, Py_ssize_t count) except *:
    if (matrix.ndim != 2 or cnp.PyArray_TYPE(matrix) != cnp.NPY_FLOAT64
            or matrix.shape[0] <= last_row or matrix.shape[1] != count):
        raise ValueError("the cells do not fit the design")
    return hr_cells(matrix.data, matrix.strides[0], matrix.strides[1])


def fit_cells(Solution solution not None, const int64_t[::1] rows, cnp.ndarray z,
              cnp.ndarray products, cnp.ndarray Y not None, cnp.ndarray weights not None, int cov,
              stack, uint8_t[::1] declined, Py_ssize_t first, Py_ssize_t last):
    """Fills these responses' part of a stack. `rows` ascend."""
    cdef const hr_cell_weights *job = hr_find_cell_weights(kernels())
    cdef uint8_t[::1] status = stack.status
    cdef Py_ssize_t k = solution.k, n = len(rows), count = len(status)
    if not (n and 0 <= first < last <= count == len(declined)):
        raise IndexError(f"responses {first} to {last}")
    cdef hr_shared_design design
    design.n, design.k, design.level, design.rows = n, k, solution.level, &rows[0]
    design.z, design.products = doubles(z, n * k), doubles(products, n * k * (k + 1) // 2)
    design.bread = solution.parts.bread
    design.y = cells_of(Y, rows[n - 1], count)
    design.weights = cells_of(weights, rows[n - 1], count)
    cdef c.hr_fits out
    out.cov, out.count, out.status = <c.hr_cov>cov, count, &status[0]
    out.coef, out.se = doubles(stack.coef, count * k), doubles(stack.se, count * k)
    out.vcov = NULL if stack.vcov is None else doubles(stack.vcov, count * k * k)
    out.df = NULL if stack.df is None else doubles(stack.df, count * k)
    out.statistics = doubles(stack.statistics, count * c.HR_N_STATISTICS)
    cdef cnp.ndarray work = new_doubles(job.work_size(&design))
    with nogil:
        job.fit(&design, first, last, &out, &declined[0], <double *>work.data)
