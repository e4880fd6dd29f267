/* Fetches the next tile's memory a little at a time while the current tile is computed.
 * Hardware prefetchers rest during that work, so reading and arithmetic would not overlap. */
#ifndef HR_PREFETCH_H
#define HR_PREFETCH_H

#include "vector.h"

enum { CACHE_LINE = 64, MAX_SPANS = 64, BURST = 8, USUAL_STEPS = 12 };

typedef struct {
    const char *next[MAX_SPANS], *end[MAX_SPANS];
    int n_spans, span;
    int steps, usual_steps; /* in this tile, and in the last */
    int quota;              /* lines a step */
} prefetcher;

INLINE void prefetch_start(prefetcher *p) {
    p->n_spans = p->span = 0;
    p->steps = p->quota = 0;
}

INLINE void prefetch_next_tile(prefetcher *p) {
    p->usual_steps = p->steps ? p->steps : USUAL_STEPS;
    p->n_spans = p->span = 0;
    p->steps = p->quota = 0;
}

INLINE void prefetch_add(prefetcher *p, const char *start, ptrdiff_t bytes) {
    if (p->n_spans == MAX_SPANS || bytes <= 0) return;
    p->next[p->n_spans] = start;
    p->end[p->n_spans++] = start + bytes;
    p->quota += (int)(bytes / CACHE_LINE) / p->usual_steps + 1;
}

INLINE void prefetch_step(prefetcher *p) {
    if (p == NULL) return;
    p->steps++;
    for (ptrdiff_t left = p->quota; left > 0 && p->span < p->n_spans;) {
        const char *line = p->next[p->span], *end = p->end[p->span];
        for (; left > 0 && line < end; left -= BURST, line += BURST * CACHE_LINE)
            FOR_UNROLLED (int i = 0; i < BURST; i++)
                __builtin_prefetch(line + i * CACHE_LINE, 0, 3);
        p->next[p->span] = line;
        p->span += line >= end;
    }
}

#endif
