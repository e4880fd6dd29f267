from hetreg._kernels.c cimport hr_kernels


cdef const hr_kernels *kernels() noexcept nogil
