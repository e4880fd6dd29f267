"""The stable interface for Cython, which cython_api.pxd declares. It has no Python functions."""
from hetreg._kernels cimport c
from hetreg._kernels.target cimport kernels


cdef size_t work_doubles(int p) noexcept nogil:
    return c.hr_work_doubles(kernels(), p)


cdef size_t state_doubles(int p) noexcept nogil:
    return c.hr_state_doubles(p)


cdef size_t solution_doubles(int p) noexcept nogil:
    return c.hr_solution_doubles(p)


cdef size_t meat_doubles(int p) noexcept nogil:
    return c.hr_meat_doubles(p)


cdef hr_status accumulate(double *state, const hr_data *data, double *work) noexcept nogil:
    return c.hr_accumulate(kernels(), state, data, work)


cdef void merge(int p, double *state, const double *other, double *work) noexcept nogil:
    c.hr_merge(kernels(), p, state, other, work)


cdef hr_status solve(int p, bint intercept, const double *state, double *solution, double *coef,
                     double *work) noexcept nogil:
    return c.hr_solve(kernels(), p, intercept, state, solution, coef, work)


cdef hr_status accumulate_meat(double *meat, const double *solution, hr_cov cov,
                               const hr_data *data, double *work) noexcept nogil:
    return c.hr_accumulate_meat(kernels(), meat, solution, cov, data, work)


cdef hr_status sandwich(const double *solution, const double *meat, hr_cov cov, double *se,
                        double *vcov, double *work) noexcept nogil:
    return c.hr_sandwich(kernels(), solution, meat, cov, se, vcov, work)


cdef hr_status fit(const hr_data *data, bint intercept, hr_cov cov, double *coef, double *se,
                   double *vcov, double *work) noexcept nogil:
    return c.hr_fit(kernels(), data, intercept, cov, coef, se, vcov, work)
