"""Sorted codes for Arrow strings, hashed where they lie."""
import numpy as np

cimport cython
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.stdlib cimport qsort
from libc.string cimport memcmp, memcpy

from hetreg._kernels.arrow cimport ArrowArray, Chunk, import_chunks


cdef extern from *:
    void prefetch "__builtin_prefetch"(const void *) nogil
    uint64_t big_endian "__builtin_bswap64"(uint64_t) nogil


cdef enum:
    GROUP = 32  # rows hashed ahead of their lookups, so that cache misses overlap

cdef uint64_t GOLDEN_RATIO = 0x9E3779B97F4A7C15ULL

# Words are little-endian. Up to 16 bytes, `head`, `tail` and `length` identify the text.
# `number` is its code plus one.
cdef struct Key:
    uint64_t head, tail
    const char *text
    int32_t length, number


cdef inline void locate(const ArrowArray *array, char layout, int64_t i, Key *key) noexcept nogil:
    cdef const int32_t *view
    cdef int64_t start, end
    if layout == b"v":
        view = <const int32_t *>array.buffers[1] + 4 * i
        key.length = view[0]
        key.text = <const char *>(view + 1)
        if view[0] > 12:
            key.text = <const char *>array.buffers[2 + view[2]] + view[3]
        return
    if layout == b"U":
        start, end = (<int64_t *>array.buffers[1])[i], (<int64_t *>array.buffers[1])[i + 1]
    else:
        start, end = (<int32_t *>array.buffers[1])[i], (<int32_t *>array.buffers[1])[i + 1]
    key.text, key.length = <const char *>array.buffers[2] + start, <int32_t>(end - start)


cdef inline uint64_t short_word(const char *text, int length) noexcept nogil:
    """Fewer than 8 bytes, padded with zeros, read without touching the bytes after them."""
    cdef uint32_t first = 0, last = 0
    cdef uint64_t word = 0
    cdef int i
    if length >= 4:
        memcpy(&first, text, 4)
        memcpy(&last, text + length - 4, 4)
        return first | <uint64_t>last << 8 * (length - 4)
    for i in range(length):
        word |= <uint64_t><uint8_t>text[i] << 8 * i
    return word


cdef inline uint64_t digest(Key *key) noexcept nogil:
    """Sets the head and tail, and returns a hash of the whole text."""
    cdef uint64_t head = 0, tail = 0, word = 0, mixed = key.length
    cdef int i
    if key.length >= 8:
        memcpy(&head, key.text, 8)
        memcpy(&tail, key.text + key.length - 8, 8)
    else:
        head = short_word(key.text, key.length)
    key.head, key.tail = head, tail
    for i in range(8, key.length - 8, 8):
        memcpy(&word, key.text + i, 8)
        mixed = (mixed ^ (mixed >> 29) ^ word) * GOLDEN_RATIO
    mixed = (mixed ^ head) * GOLDEN_RATIO
    return (mixed ^ (mixed >> 29) ^ tail) * GOLDEN_RATIO


cdef int compare(const void *first, const void *second) noexcept nogil:
    """UTF-8 bytes sort as their code points do."""
    cdef const Key *a = <const Key *>first
    cdef const Key *b = <const Key *>second
    if a.head != b.head:  # most pairs differ in what the keys hold themselves
        return -1 if big_endian(a.head) < big_endian(b.head) else 1
    if a.length == b.length <= 16:
        return -1 if big_endian(a.tail) < big_endian(b.tail) else a.tail != b.tail
    return memcmp(a.text, b.text, min(a.length, b.length)) or a.length - b.length


cdef str spelt_out(const Key *key):
    """Short text is taken from the key itself, which is in the cache."""
    cdef const char *text = <const char *>&key.head if key.length <= 8 else key.text
    return text[:key.length].decode()


@cython.final
cdef class TextTable:
    cdef uint8_t[::1] memory
    cdef Key *keys
    cdef int bits
    cdef int32_t count

    cdef int resize(self, int bits) except -1:
        cdef uint8_t[::1] old = self.memory if self.bits else None
        cdef size_t i, old_size = <size_t>1 << self.bits if self.bits else 0
        cdef Key *key
        self.memory = np.zeros(sizeof(Key) << bits, dtype=np.uint8)
        self.keys, self.bits = <Key *>&self.memory[0], bits
        for i in range(old_size):
            key = <Key *>&old[0] + i
            if key.number:
                self.find(key, digest(key))[0] = key[0]
        return 0

    cdef inline Key *find(self, const Key *key, uint64_t mixed) noexcept nogil:
        cdef size_t i = mixed >> (64 - self.bits)
        cdef Key *entry = self.keys + i
        while entry.number and not (
            entry.head == key.head and entry.tail == key.tail and entry.length == key.length
            and (key.length <= 16 or memcmp(entry.text, key.text, key.length) == 0)
        ):
            i = (i + 1) & ((<size_t>1 << self.bits) - 1)
            entry = self.keys + i
        return entry

    cdef void add(self, const ArrowArray *array, char layout, int64_t start, int n,
                  int32_t *codes) noexcept nogil:
        cdef Key keys[GROUP]
        cdef uint64_t hashes[GROUP]
        cdef const uint8_t *valid = <const uint8_t *>array.buffers[0] if array.null_count else NULL
        cdef Key *entry
        cdef int64_t i, row
        for i in range(n):
            row = array.offset + start + i
            codes[i] = -(valid != NULL and not (valid[row >> 3] >> (row & 7)) & 1)
            if codes[i] == 0:
                locate(array, layout, row, keys + i)
                hashes[i] = digest(keys + i)
                prefetch(self.keys + (hashes[i] >> (64 - self.bits)))
        for i in range(n):
            if codes[i] == 0:
                entry = self.find(keys + i, hashes[i])
                if not entry.number:
                    self.count += 1
                    entry[0] = keys[i]
                    entry.number = self.count
                codes[i] = entry.number - 1


def code_text(series):
    """Codes (-1 for null) and sorted distinct strings; None unless the series holds strings."""
    code, chunks = import_chunks(series)
    if code not in ("u", "U", "vu"):
        return None
    cdef char layout = ord(code[0])
    cdef int32_t[::1] rank, codes = np.empty(len(series), dtype=np.int32)
    cdef TextTable table = TextTable()
    cdef Chunk chunk
    cdef int64_t i, group, row = 0, kept = 0
    table.resize(8)
    for chunk in chunks:
        with nogil:
            for group in range((chunk.array.length + GROUP - 1) // GROUP):
                i = group * GROUP
                if 2 * (<int64_t>table.count + GROUP) > <int64_t>1 << table.bits:
                    with gil:
                        table.resize(table.bits + 1 + (table.bits < 18))
                table.add(&chunk.array, layout, i, min(GROUP, chunk.array.length - i),
                          &codes[row + i])
        row += chunk.array.length

    rank = np.full(table.count + 1, -1, dtype=np.int32)
    with nogil:
        for i in range(<int64_t>1 << table.bits):
            if table.keys[i].number:
                table.keys[kept] = table.keys[i]
                kept += 1
        qsort(table.keys, kept, sizeof(Key), compare)
        for i in range(kept):
            rank[table.keys[i].number] = i
        for i in range(row):
            codes[i] = rank[codes[i] + 1]
    return np.asarray(codes), [spelt_out(table.keys + i) for i in range(kept)]
