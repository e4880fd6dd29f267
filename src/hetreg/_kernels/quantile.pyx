"""The quantile regression solver."""
import threading

cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals

from hetreg._kernels cimport c
from hetreg._kernels.buffers cimport doubles, new_doubles
from hetreg._kernels.target cimport kernels

cnp.import_array()

ROW_STEP = c.HR_DENSE_STEP

# Only the main thread sees signals. It counts here the solves that one has ended.
cdef unsigned long interrupted_solves = 0


cdef class Watch:
    """Ends a solve on Ctrl-C, on the main thread and on hetreg's helper threads."""

    cdef unsigned long interrupted_before
    cdef object error

    def __cinit__(self):
        self.interrupted_before = interrupted_solves


cdef int should_stop(void *context) noexcept with gil:
    global interrupted_solves
    cdef Watch watch = <Watch>context
    try:
        PyErr_CheckSignals()
    except BaseException as error:
        watch.error = error
        interrupted_solves += 1
        return True
    if interrupted_solves != watch.interrupted_before:
        if threading.current_thread().name == "hetreg":
            watch.error = KeyboardInterrupt()
    return watch.error is not None


def solve_quantile(cnp.ndarray z not None, cnp.ndarray y not None, cnp.ndarray w,
                   cnp.ndarray norms, double q, double informed, cnp.ndarray coef):
    """Improves `coef` in place. Returns the loss, or None if no optimum could be certified."""
    cdef c.hr_dense problem
    cdef double loss = 0
    cdef bint certified
    if z.ndim != 2 or len(y) % ROW_STEP or not 0 < len(y) <= z.shape[1]:
        raise ValueError("the rows are not padded")
    problem.n, problem.k, problem.stride = len(y), z.shape[0], z.shape[1]
    problem.z = doubles(z, problem.k * problem.stride)
    problem.y = doubles(y, problem.n)
    problem.w = doubles(w, problem.n)
    problem.norms = doubles(norms, problem.n)
    cdef double *result = doubles(coef, problem.k)
    cdef cnp.ndarray work = new_doubles(kernels().quantile_work_size(&problem))
    cdef Watch watch = Watch()
    cdef c.hr_interrupt interrupt = c.hr_interrupt(should_stop, <void *>watch)
    with nogil:
        certified = kernels().quantile(&problem, q, informed, result, &loss, interrupt,
                                       <double *>work.data)
    if watch.error is not None:
        raise watch.error
    return loss if certified else None
