# Arrays of doubles, without the cost of a memoryview.
cimport numpy as cnp


cdef inline cnp.ndarray new_doubles(cnp.npy_intp size):
    return cnp.PyArray_EMPTY(1, &size, cnp.NPY_FLOAT64, 0)


cdef inline cnp.ndarray new_matrix(cnp.npy_intp rows, cnp.npy_intp columns):
    cdef cnp.npy_intp[2] shape = [rows, columns]
    return cnp.PyArray_EMPTY(2, shape, cnp.NPY_FLOAT64, 0)


cdef inline double *doubles(cnp.ndarray array, size_t size) except NULL:
    """The data of a C-contiguous float64 array that holds at least `size` numbers."""
    if (array is None or cnp.PyArray_TYPE(array) != cnp.NPY_FLOAT64
            or not cnp.PyArray_IS_C_CONTIGUOUS(array) or <size_t>cnp.PyArray_SIZE(array) < size):
        raise ValueError(f"expected {size} contiguous float64 values")
    return <double *>cnp.PyArray_DATA(array)


cdef inline cnp.ndarray read_only(cnp.ndarray array):
    cnp.PyArray_CLEARFLAGS(array, cnp.NPY_ARRAY_WRITEABLE)
    return array


cdef inline cnp.ndarray new_aligned_doubles(cnp.npy_intp size, cnp.npy_intp entry):
    """An array of which this entry starts a cache line."""
    cdef cnp.ndarray room = new_doubles(size + 8)
    cdef cnp.npy_intp skip = -(<size_t>cnp.PyArray_DATA(room) // 8 + entry) % 8
    return room[skip:skip + size]
