"""Sums over neighbours in time and on a sphere; csrc/jobs/pair_meats.h describes them."""
import numpy as np

from libc.stdint cimport int64_t

from hetreg._kernels.c cimport hr_kernels
from hetreg._kernels.target cimport kernels


cdef extern from "jobs/pair_meats.h" nogil:
    enum: HR_LEAF

    ctypedef struct hr_places:
        const double *points
        const double *boxes
        ptrdiff_t first_leaf
        double angle
        int tapered, halved

    ctypedef struct hr_series:
        const double *times
        const int64_t *order
        const double *scores
        ptrdiff_t k
        double bandwidth

    ctypedef struct hr_pair_meats:
        void (*lagged_products)(const hr_series *, ptrdiff_t, ptrdiff_t, double *) noexcept nogil
        double (*weight_totals)(ptrdiff_t, const double *, double, double *) noexcept nogil
        void (*nearby_sums)(const hr_places *, ptrdiff_t, ptrdiff_t, const double *,
                            double *) noexcept nogil

    const hr_pair_meats *hr_find_pair_meats(const hr_kernels *)

LEAF = HR_LEAF


def lagged_products(const double[::1] times, double bandwidth, const int64_t[::1] order,
                    const double[:, ::1] scores, Py_ssize_t first, Py_ssize_t last):
    """Every entry of `order` must be a row of the scores."""
    cdef Py_ssize_t k = scores.shape[1]
    if not 0 <= first < last <= len(times) == len(order) <= len(scores):
        raise ValueError("the scores do not fit the times")
    cdef hr_series series = hr_series(&times[0], &order[0], &scores[0, 0], k, bandwidth)
    cdef double[:, ::1] out = np.zeros((k + 3, k))
    with nogil:
        hr_find_pair_meats(kernels()).lagged_products(&series, first, last, &out[0, 0])
    return np.asarray(out[:k + 1])


def weight_totals(const double[::1] times, double bandwidth, double[::1] totals):
    cdef double squares
    if not 0 < len(times) == len(totals):
        raise ValueError("the totals do not fit the times")
    with nogil:
        squares = hr_find_pair_meats(kernels()).weight_totals(times.shape[0], &times[0],
                                                              bandwidth, &totals[0])
    return squares


def nearby_sums(const double[:, :, ::1] points, const double[:, ::1] boxes, double angle,
                bint tapered, bint halved, const double[:, ::1] values, double[:, :, ::1] sums,
                Py_ssize_t first, Py_ssize_t last):
    """The boxes of leaves beyond the points must be empty, from infinity to minus infinity."""
    cdef Py_ssize_t leaf, k = values.shape[1], n_leaves = points.shape[0]
    if not (0 <= first <= last <= n_leaves == sums.shape[0] <= boxes.shape[0] // 2
            and points.shape[1] == 3 and points.shape[2] == sums.shape[2] == HR_LEAF
            and boxes.shape[1] == 6 and values.shape[0] == n_leaves * HR_LEAF
            and sums.shape[1] == k):
        raise ValueError("the values do not fit the places")
    cdef hr_places places = hr_places(&points[0, 0, 0], &boxes[0, 0], boxes.shape[0] // 2,
                                      angle, tapered, halved)
    with nogil:
        for leaf in range(first, last):
            hr_find_pair_meats(kernels()).nearby_sums(&places, leaf, k, &values[0, 0],
                                                      &sums[leaf, 0, 0])
