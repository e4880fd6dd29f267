# A batch's stacked results, as the kernels take them.
from libc.stdint cimport uint8_t

from hetreg._kernels cimport c
from hetreg._kernels.buffers cimport doubles


cdef inline int open_stack(c.hr_fits *out, stack, size_t k, bint intercept, int cov,
                           size_t longest) except -1:
    """Point `out` at a Stack of fits with k coefficients and at most `longest` rows."""
    cdef uint8_t[::1] status = stack.status
    if stack.df is not None and cov < c.HR_HC0:
        raise ValueError("these degrees of freedom are for HC0 to HC5")
    out.intercept, out.cov, out.count = intercept, <c.hr_cov>cov, status.shape[0]
    out.coef = doubles(stack.coef, out.count * k)
    out.se = doubles(stack.se, out.count * k)
    out.vcov = NULL if stack.vcov is None else doubles(stack.vcov, out.count * k * k)
    out.df = NULL if stack.df is None else doubles(stack.df, out.count * k)
    out.longest = 0 if stack.df is None else max(longest, 1)
    out.statistics = doubles(stack.statistics, out.count * c.HR_N_STATISTICS)
    out.status = &status[0]
    return 0
