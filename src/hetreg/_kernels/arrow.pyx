"""Borrows the chunks of an Arrow or Polars series, without importing either library."""
from cpython.pycapsule cimport PyCapsule_GetPointer


cdef class Chunk:
    def __dealloc__(self):
        if self.array.release != NULL:
            self.array.release(&self.array)


cdef tuple import_chunks(object series):
    """The series' Arrow format ("" if dictionary-encoded), and its non-empty chunks."""
    capsule = series.__arrow_c_stream__()
    cdef ArrowArrayStream *stream = <ArrowArrayStream *>PyCapsule_GetPointer(
        capsule, "arrow_array_stream"
    )
    cdef ArrowSchema schema
    cdef Chunk chunk
    if stream.get_schema(stream, &schema):
        raise OSError("the Arrow stream has no schema")
    code = "" if schema.dictionary != NULL else schema.format.decode()
    schema.release(&schema)
    chunks = []
    while True:
        chunk = Chunk()
        if stream.get_next(stream, &chunk.array):
            raise OSError("the Arrow stream failed")
        if chunk.array.release == NULL:
            return code, chunks
        if chunk.array.length:
            chunks.append(chunk)
