"""The instruction set in use: the fastest one, unless HETREG_TARGET names another."""
import os

from hetreg._kernels.c cimport hr_find_kernels, hr_kernels

cdef const hr_kernels *selected = hr_find_kernels(NULL)


cdef const hr_kernels *kernels() noexcept nogil:
    return selected


def available():
    return [
        name for name in ("baseline", "avx2", "avx512") if hr_find_kernels(name.encode()) != NULL
    ]


def current():
    return selected.name.decode()


def select(str name):
    global selected
    if name not in available():
        raise ValueError(f"HETREG_TARGET is {name!r}; this machine runs {', '.join(available())}")
    selected = hr_find_kernels(name.encode())


if os.environ.get("HETREG_TARGET"):
    select(os.environ["HETREG_TARGET"])
