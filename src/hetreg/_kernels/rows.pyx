"""Columns compiled into what a pass reads, and the passes over one block of rows."""
cimport numpy as cnp
from cpython.mem cimport PyMem_Free, PyMem_Malloc

from hetreg._kernels cimport c
from hetreg._kernels.buffers cimport doubles, new_aligned_doubles, new_doubles, new_matrix
from hetreg._kernels.column cimport Column, copy_of
from hetreg._kernels.solution cimport Solution
from hetreg._kernels.target cimport kernels

cnp.import_array()

# From this many columns on, tiles go to BLAS and LAPACK, which bring their own threads.
cdef int BLAS_COLUMNS = 1500
TALLY_SIZE = c.HR_TALLY_SIZE
SCORES, MEAN_ERRORS, GRAMS = c.HR_SCORES, c.HR_MEAN_ERRORS, c.HR_GRAMS


def gram_row(size_t i):
    return c.hr_gram_row(i)


cdef int visit(Column column, dict slots, list ordered) except -1:
    """Appends a column after its operands, and gives each a slot."""
    cdef Column operand
    for operand in column.operands:
        if slots.setdefault(operand, -len(slots) - 1) < 0:
            visit(operand, slots, ordered)
    slots[column] = abs(slots[column])
    ordered.append(column)
    return 0


cdef int visit_stored(Column column, dict slots, list ordered) except -1:
    """Appends only the stored columns behind a column."""
    if column in slots:
        return 0
    if column.node.op == c.HR_READ:
        slots[column] = len(slots) + 1
        ordered.append(column)
    for operand in column.operands:
        visit_stored(operand, slots, ordered)
    return 0


cdef class Rows:
    """A row that would be bad is only missing if an input of a `consulted` column is."""

    def __cinit__(self, Py_ssize_t n_rows, columns, Column weights=None, bint frequency=False,
                  Column witness=None, Column groups=None, Column leverage=None, consulted=(),
                  blas=None):
        cdef Column column
        cdef list roots = list(columns)
        cdef dict slots = {}  # negative until the column is visited
        cdef Py_ssize_t i, n_operands = 0
        self.n_rows = n_rows
        self.c.n_columns = len(roots)
        self.c.frequency = frequency
        if weights is not None:
            roots.append(weights)
            self.c.weight = len(roots)
        if witness is not None:
            roots.append(witness)
            self.c.witness = len(roots)
        if groups is not None:
            roots.append(groups)
            self.c.groups = len(roots)
        if leverage is not None:
            roots.append(leverage)
            self.c.leverage = len(roots)
        for i in range(len(roots)):  # passes overwrite slots, so no two roots may share one
            if <Column?>roots[i] in slots:
                roots[i] = copy_of(roots[i])
            slots[roots[i]] = -i - 1
        self.ordered = []
        for column in roots:
            if slots[column] < 0:
                visit(column, slots, self.ordered)
        for column in consulted:
            visit_stored(column, slots, self.ordered)
        for column in self.ordered:
            n_operands += len(column.operands)
            if column.node.op == c.HR_READ and column.length != n_rows:
                raise ValueError(f"{column.label} has {column.length} rows, not {n_rows}")

        self.c.n_nodes = len(self.ordered)
        self.c.n_slots = self.c.n_nodes + 1
        self.memory = PyMem_Malloc(self.c.n_nodes * sizeof(c.hr_node) + n_operands * sizeof(int))
        if self.memory == NULL:
            raise MemoryError
        cdef c.hr_node *node = <c.hr_node *>self.memory
        cdef int *operand = <int *>(node + self.c.n_nodes)
        self.c.nodes = node
        for column in self.ordered:
            node[0] = column.node
            node.slot = slots[column]
            node.operands = operand
            for source in column.operands:
                operand[0] = slots[source]
                operand += 1
            node += 1

        self.cost = (self.c.n_columns + 1.0) ** 2 + 16 * self.c.n_slots + n_operands
        if self.c.n_columns >= BLAS_COLUMNS if blas is None else blas:
            from hetreg._kernels.blas import ADDRESS
            self.c.blas = <const c.hr_blas *><size_t>ADDRESS

    def __dealloc__(self):
        PyMem_Free(self.memory)

    @property
    def n_columns(self):
        return self.c.n_columns

    @property
    def uses_blas(self):
        return self.c.blas != NULL

    @property
    def stored_columns(self):
        return [column for column in self.ordered if (<Column>column).node.op == c.HR_READ]

    cdef cnp.ndarray workspace(self, Py_ssize_t start, Py_ssize_t stop):
        if not 0 <= start <= stop <= self.n_rows:
            raise IndexError(f"rows {start} to {stop} of {self.n_rows}")
        return new_doubles(kernels().work_size(&self.c))

    def factor(self, Py_ssize_t start, Py_ssize_t stop):
        cdef cnp.ndarray work = self.workspace(start, stop)
        cdef cnp.ndarray state = new_doubles(c.hr_factor_size(self.c.n_columns))
        with nogil:
            kernels().factor(&self.c, start, stop, <double *>state.data, <double *>work.data)
        return state

    cdef cnp.ndarray meat_state(self, Py_ssize_t start, Py_ssize_t stop, Solution solution,
                                int cov, double top_leverage, hr_extras extras):
        cdef cnp.ndarray work = self.workspace(start, stop)
        cdef size_t k = solution.k, meats = c.hr_meat_size(k) + extras.inverse_powers * k * k
        cdef cnp.ndarray state = new_aligned_doubles(
            meats + extras.n_groups * c.hr_extras_width(k, extras.kind), meats
        )
        cdef const double *solved = solution.buffer_for(self.c.n_columns)
        with nogil:
            kernels().meat(&self.c, start, stop, solved, <c.hr_cov>cov, top_leverage, extras,
                           <double *>state.data, <double *>work.data)
        return state

    def meat(self, Py_ssize_t start, Py_ssize_t stop, Solution solution not None, int cov,
             double top_leverage, int inverse_powers=0, Py_ssize_t n_groups=0, int kind=0):
        if (kind and not n_groups) or (n_groups and not self.c.groups):
            raise ValueError("these rows have no groups")
        cdef c.hr_extras extras = c.hr_extras(
            inverse_powers, n_groups, <c.hr_group_kind>kind, NULL, NULL
        )
        return self.meat_state(start, stop, solution, cov, top_leverage, extras)

    def meat_and_more(self, Py_ssize_t start, Py_ssize_t stop, Solution solution not None, int cov,
                      double top_leverage, int inverse_powers, bint with_profile,
                      bint with_gradient):
        """The state; a leverage profile's threshold, light sums and heavy columns; a gradient."""
        cdef size_t k = solution.k, most = max(stop - start, 0)
        cdef c.hr_extras extras = c.hr_extras(inverse_powers, 0, c.HR_SCORES, NULL, NULL)
        cdef c.hr_profile profile
        cdef cnp.ndarray light, units, heavy, gradient = None
        if with_gradient:
            gradient = new_doubles(c.hr_gradient_size(k))
            extras.gradient = <double *>gradient.data
        if not with_profile:
            return self.meat_state(start, stop, solution, cov, top_leverage, extras), None, gradient
        profile.stride = c.hr_heavy_stride(
            most if self.c.leverage else c.hr_most_heavy_rows(most, k)
        )
        light, units = new_doubles(k), new_doubles(k * k)
        heavy = new_matrix(c.HR_HEAVY_FIELDS + k, profile.stride)
        profile.light, profile.units = <double *>light.data, <double *>units.data
        profile.heavy = <double *>heavy.data
        extras.profile = &profile
        state = self.meat_state(start, stop, solution, cov, top_leverage, extras)
        heavy = heavy[:, :profile.count]
        if 4 * profile.count < profile.stride:  # else a copy would free too little
            heavy = heavy.copy()
        return state, (profile.threshold, light, heavy), gradient

    def group_scores(self, Py_ssize_t start, Py_ssize_t stop, cnp.ndarray shift,
                     Py_ssize_t n_groups):
        if not self.c.groups or n_groups < 1:
            raise ValueError("these rows have no groups")
        cdef cnp.ndarray work = self.workspace(start, stop)
        cdef cnp.ndarray state = new_aligned_doubles(
            c.HR_TALLY_SIZE + n_groups * c.hr_group_width(self.c.n_columns + 1), c.HR_TALLY_SIZE
        )
        cdef const double *centres = doubles(shift, self.c.n_columns)
        with nogil:
            kernels().group_scores(&self.c, start, stop, centres, n_groups, <double *>state.data,
                                   <double *>work.data)
        return state

    def gradient(self, Py_ssize_t start, Py_ssize_t stop, Solution solution not None):
        cdef cnp.ndarray work = self.workspace(start, stop)
        cdef cnp.ndarray state = new_doubles(c.hr_gradient_size(solution.k))
        cdef const double *solved = solution.buffer_for(self.c.n_columns)
        with nogil:
            kernels().gradient(&self.c, start, stop, solved, <double *>state.data,
                               <double *>work.data)
        return state

    def evaluate(self, Py_ssize_t start, Py_ssize_t stop, cnp.ndarray out):
        """Fills these rows of `out`, which has a row for each column. Returns the tally."""
        cdef cnp.ndarray work = self.workspace(start, stop), tally = new_doubles(c.HR_TALLY_SIZE)
        cdef double *values = doubles(out, self.n_rows * self.c.n_columns)
        with nogil:
            kernels().evaluate(&self.c, start, stop, values + start, self.n_rows,
                               <c.hr_tally *>tally.data, <double *>work.data)
        return tally

    def values_in(self, Py_ssize_t row):
        """Each column's value in one row, which must not be bad."""
        cdef cnp.ndarray work = self.workspace(row, row + 1), out = new_doubles(self.c.n_columns)
        cdef c.hr_tally tally
        kernels().evaluate(&self.c, row, row + 1, <double *>out.data, 1, &tally,
                           <double *>work.data)
        return out

    def squared_norms(self, Py_ssize_t start, Py_ssize_t stop, bint intercept, cnp.ndarray shift,
                      cnp.ndarray lower, cnp.ndarray out):
        """Fills these rows of `out` with w |lower (x - shift)|^2. Returns the tally.

        If `out` is a matrix, that is its first row, and the product itself fills the next k.
        """
        cdef cnp.ndarray work = self.workspace(start, stop), tally = new_doubles(c.HR_TALLY_SIZE)
        cdef size_t k = self.c.n_columns + intercept
        cdef const double *centres = doubles(shift, k)
        cdef const double *triangle = doubles(lower, k * k)
        cdef Py_ssize_t stride = out.shape[1] if out.ndim == 2 else 0
        cdef double *norms = doubles(out, k * stride + self.n_rows)
        with nogil:
            kernels().squared_norms(&self.c, start, stop, intercept, centres, triangle,
                                    norms + start, stride, <c.hr_tally *>tally.data,
                                    <double *>work.data)
        return tally
