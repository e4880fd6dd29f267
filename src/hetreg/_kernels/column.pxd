from hetreg._kernels.c cimport hr_node, hr_segment


cdef class Column:
    cdef hr_node node
    cdef hr_segment segment
    cdef object owner
    cdef readonly tuple operands
    cdef readonly Py_ssize_t length
    cdef public object label


cdef Column copy_of(Column column)
