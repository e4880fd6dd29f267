"""The one column abstraction: stored values read in place, or a lazy function of columns."""
import numpy as np

cimport numpy as cnp
from libc.stdint cimport int64_t, uint8_t

from hetreg._kernels cimport c
from hetreg._kernels.arrow cimport Chunk, import_chunks
from hetreg._kernels.buffers cimport doubles

cnp.import_array()

# NumPy dtype, Arrow format, kernel type.
TYPES = [
    ("f8", "g", c.HR_FLOAT64), ("f4", "f", c.HR_FLOAT32), ("i8", "l", c.HR_INT64),
    ("i4", "i", c.HR_INT32), ("i2", "s", c.HR_INT16), ("i1", "c", c.HR_INT8),
    ("u8", "L", c.HR_UINT64), ("u4", "I", c.HR_UINT32), ("u2", "S", c.HR_UINT16),
    ("u1", "C", c.HR_UINT8), ("?", None, c.HR_BOOL),
]
cdef dict NUMPY_TYPES = {np.dtype(name): code for name, _, code in TYPES}
cdef dict ARROW_TYPES = {arrow: (code, np.dtype(name).itemsize) for name, arrow, code in TYPES}


cdef class Column:
    """A value per row. Arithmetic builds an expression; passes compute it a tile at a time."""

    __array_ufunc__ = None

    def __add__(self, other):
        if isinstance(other, Column):
            return linear((self, other), (1, 1))
        return linear((self,), (1,), other)

    def __sub__(self, other):
        if isinstance(other, Column):
            return linear((self, other), (1, -1))
        return linear((self,), (1,), -other)

    def __mul__(self, other):
        if isinstance(other, Column):
            return derived(c.HR_MULTIPLY, (self, other))
        return linear((self,), (other,))

    def __truediv__(self, Column other not None):
        return derived(c.HR_DIVIDE, (self, other))

    def reweighed(self, Column factor not None):
        """Weights times a factor, which may be undefined in the rows of weight zero."""
        return derived(c.HR_REWEIGH, (self, factor))

    def sqrt(self):
        return derived(c.HR_SQRT, (self,))

    def log(self):
        return derived(c.HR_LOG, (self,))

    def exp(self):
        return derived(c.HR_EXP, (self,))

    def positive(self):
        return derived(c.HR_POSITIVE, (self,))

    def equals(self, double value):
        return derived(c.HR_EQUALS, (self,), value)

    def with_operands(self, tuple operands):
        """The same function, of other columns."""
        if self.node.op == c.HR_READ or len(operands) != len(self.operands):
            raise ValueError("the operands do not fit")
        return derived(self.node.op, operands, self.node.value, self.owner)

    def window(self, Py_ssize_t start, Py_ssize_t stop):
        """Some consecutive rows of a stored column."""
        if self.node.op != c.HR_READ or not 0 <= start <= stop <= self.length:
            raise IndexError(f"rows {start} to {stop} of {self.length}")
        if self.node.index != NULL:
            return self.owner[0].take(self.owner[1][start:stop])
        cdef cnp.ndarray table = np.empty(self.node.count * sizeof(c.hr_segment), dtype=np.uint8)
        cdef c.hr_segment *segments = <c.hr_segment *>table.data
        cdef Column column = stored(
            (self, table), self.node.type, self.node.stride, stop - start, self.label
        )
        cdef int i
        for i in range(self.node.count):
            segments[i] = self.node.segments[i]
            segments[i].first_row -= start
        column.node.segments = segments
        column.node.count = self.node.count
        return column

    def take(self, cnp.ndarray index not None):
        """Rows of a stored column in any order. The caller vouches for the int64 index."""
        if self.node.op != c.HR_READ or index.dtype != np.int64 or not index.flags.c_contiguous:
            raise ValueError("expected a stored column and a contiguous int64 index")
        if self.node.index != NULL:
            return self.owner[0].take(self.owner[1][index])
        cdef Column column = stored((self, index), self.node.type, 0, len(index), self.label)
        column.node = self.node
        column.node.index = <const int64_t *>index.data
        return column

    def lookup(self, table):
        numbers = np.ascontiguousarray(table, dtype=np.float64)
        return derived(c.HR_LOOKUP, (self,), numbers.size, numbers)


cdef Column derived(c.hr_op op, tuple operands, double value=0, cnp.ndarray numbers=None):
    cdef Column column = Column.__new__(Column)
    column.operands = operands
    column.owner = numbers
    column.node.op = op
    column.node.count = len(operands)
    column.node.value = value
    if numbers is not None:
        column.node.numbers = doubles(numbers, 0)
    return column


cdef Column copy_of(Column column):
    return linear((column,), (1,))


def linear(columns, slopes, double offset=0, centres=None):
    """offset + sum of slope * (column - centre)."""
    cdef tuple operands = tuple(columns)
    numbers = np.zeros((2, len(operands)))
    numbers[0] = slopes
    if centres is not None:
        numbers[1] = centres
    return derived(c.HR_LINEAR, operands, offset, numbers)


def constant(double value):
    return linear((), (), value)


cdef Column stored(object owner, c.hr_type kind, Py_ssize_t stride, Py_ssize_t length, label):
    cdef Column column = Column.__new__(Column)
    column.operands = ()
    column.owner = owner
    column.length = length
    column.label = label
    column.node.op = c.HR_READ
    column.node.type = kind
    column.node.stride = stride
    column.node.count = 1
    column.node.segments = &column.segment
    return column


def from_matrix(cnp.ndarray matrix not None, labels):
    """The columns of a real array with one or two dimensions, whatever its layout."""
    cdef Py_ssize_t j, count = 1 if matrix.ndim == 1 else matrix.shape[1]
    cdef Column column
    if not 1 <= matrix.ndim <= 2:
        raise ValueError("expected one or two dimensions")
    if matrix.dtype not in NUMPY_TYPES:
        matrix = matrix.astype(np.float64)
    cdef c.hr_type kind = NUMPY_TYPES[matrix.dtype]
    columns = []
    for j in range(count):
        column = stored(matrix, kind, matrix.strides[0], matrix.shape[0], labels[j])
        column.segment.data = matrix.data + j * matrix.strides[matrix.ndim - 1]
        columns.append(column)
    return tuple(columns)


def from_array(cnp.ndarray values not None, label=None):
    return from_matrix(values, (label,))[0]


def from_codes(codes, label=None):
    """Label codes, of which the negative ones are missing."""
    cdef Column column = from_array(np.asarray(codes, dtype=np.int32), label)
    column.node.type = c.HR_CODE
    return column


def from_arrow(series, label=None):
    """A chunked, nullable series read in place; None unless it holds integers or floats."""
    code, chunks = import_chunks(series)
    if code not in ARROW_TYPES:
        return None
    kind, size = ARROW_TYPES[code]
    cdef cnp.ndarray table = np.zeros((len(chunks) + 1) * sizeof(c.hr_segment), dtype=np.uint8)
    cdef c.hr_segment *segment = <c.hr_segment *>table.data
    cdef Column column = stored((chunks, table), kind, size, 0, label)
    cdef Chunk chunk
    column.node.segments = segment
    column.node.count = max(len(chunks), 1)
    for chunk in chunks:
        segment.first_row = column.length
        segment.data = (
            <const char *>chunk.array.buffers[1] + chunk.array.offset * column.node.stride
        )
        if chunk.array.null_count:
            segment.validity = <const uint8_t *>chunk.array.buffers[0]
            segment.validity_offset = chunk.array.offset
        column.length += chunk.array.length
        segment += 1
    return column
