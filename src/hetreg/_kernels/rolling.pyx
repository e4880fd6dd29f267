"""Least squares in overlapping windows, without the GIL."""
import numpy as np

cimport numpy as cnp
from libc.stddef cimport ptrdiff_t
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memset

from hetreg._kernels cimport c
from hetreg._kernels.buffers cimport doubles, new_doubles
from hetreg._kernels.rows cimport Rows
from hetreg._kernels.stack cimport open_stack
from hetreg._kernels.target cimport kernels

cnp.import_array()


cdef extern from "jobs/rolling.h" nogil:
    ctypedef struct hr_windows:
        ptrdiff_t count
        const int64_t *starts
        const int64_t *stops
        const int64_t *members
        int64_t first_row, n_rows, longest
        const c.hr_rows *rows
        const double *clock
        const c.hr_rows *discounted
        double *discounts

    ctypedef struct hr_rolling:
        size_t (*work_size)(const hr_windows *, const c.hr_fits *) noexcept nogil
        void (*fit)(const hr_windows *, const c.hr_fits *, double *) noexcept nogil
        void (*fit_afresh)(const c.hr_kernels *, const hr_windows *, const c.hr_fits *,
                           double *) noexcept nogil

    enum:
        HR_DECLINED

    const hr_rolling *hr_find_rolling(const c.hr_kernels *)


DECLINED = HR_DECLINED


def span_starts(const int64_t[::1] times, const int64_t[::1] offsets, uint64_t span):
    """For each row, the first one of its series that is less than `span` older."""
    cdef int64_t[::1] starts = np.empty(times.shape[0], dtype=np.int64)
    cdef Py_ssize_t series, row, start
    if offsets[offsets.shape[0] - 1] != times.shape[0] or span == 0:
        raise ValueError("the series do not fit the times")
    with nogil:
        for series in range(offsets.shape[0] - 1):
            start = offsets[series]
            for row in range(start, offsets[series + 1]):
                while <uint64_t>times[row] - <uint64_t>times[start] >= span:
                    start += 1
                starts[row] = start
    return np.asarray(starts)


cdef bint measure(hr_windows *windows, ptrdiff_t n_members) noexcept nogil:
    """Find the rows that the windows cover, and the longest. False if they are out of order."""
    cdef int64_t start = 0, stop = 0
    cdef ptrdiff_t i
    for i in range(windows.count):
        if not 0 <= windows.members[i] < n_members:
            return False
        if windows.starts[i] >= windows.stops[i]:
            continue
        if windows.starts[i] < start or windows.stops[i] < stop:
            return False
        start, stop = windows.starts[i], windows.stops[i]
        if windows.longest == 0:
            windows.first_row = start
        windows.longest = max(windows.longest, stop - start)
    windows.n_rows = stop - windows.first_row
    return True


def fit_windows(Rows rows not None, const int64_t[::1] starts, const int64_t[::1] stops,
                const int64_t[::1] members, bint intercept, int cov, stack,
                cnp.ndarray clock, bint afresh, discounted_rows):
    """Fit rows [starts[i], stops[i]) into the stack's members[i]. Unless `afresh`, a window may
    get the status DECLINED, and no results.

    With a clock, discounted_rows(first_row, discounts) gives the Rows from that one on, with their
    weights times that array.
    """
    cdef hr_windows windows
    cdef c.hr_fits out
    cdef Rows discounted = rows
    memset(&windows, 0, sizeof(windows))
    if not 0 < starts.shape[0] == stops.shape[0] == members.shape[0]:
        raise ValueError("each window needs a start, a stop and a member")
    windows.count, windows.rows = starts.shape[0], &rows.c
    windows.starts, windows.stops, windows.members = &starts[0], &stops[0], &members[0]
    if not measure(&windows, len(stack.status)) or windows.first_row + windows.n_rows > rows.n_rows:
        raise IndexError("the windows are out of order, or out of range")
    open_stack(&out, stack, rows.c.n_columns - 1 + intercept, intercept, cov, windows.longest)
    if clock is not None:
        windows.clock = doubles(clock, rows.n_rows)
    if clock is not None and afresh:
        discounts = np.zeros(windows.n_rows)
        discounted = discounted_rows(windows.first_row, discounts)
        windows.discounted, windows.discounts = &discounted.c, doubles(discounts, discounted.n_rows)
    cdef const c.hr_kernels *chosen = kernels()
    cdef const hr_rolling *job = hr_find_rolling(chosen)
    cdef cnp.ndarray work = new_doubles(
        chosen.fits_work_size(&discounted.c, out.longest) if afresh
        else job.work_size(&windows, &out)
    )
    with nogil:
        if afresh:
            job.fit_afresh(chosen, &windows, &out, <double *>work.data)
        else:
            job.fit(&windows, &out, <double *>work.data)
