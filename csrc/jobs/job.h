/* A job is a kernel in a file of its own, built on those of kernels/ and compiled, as they are,
 * once for each instruction set.
 *
 * NAME.h declares a struct of functions, hr_NAME, and then says HR_DECLARE_JOB(NAME). NAME.c fills
 * it in with HR_DEFINE_JOB(NAME) = {...}. hr_find_NAME(kernels) gives the matching build.
 */
#ifndef HR_JOB_H
#define HR_JOB_H

#include <string.h>

#include "../internal.h"

#ifndef HR_TARGET
#define HR_TARGET baseline
#endif
#define HR_JOB_SYMBOL_(job, target) hr_##job##_##target
#define HR_JOB_SYMBOL(job, target) HR_JOB_SYMBOL_(job, target)
#define HR_DEFINE_JOB(job) const hr_##job HR_JOB_SYMBOL(job, HR_TARGET)

#ifdef __x86_64__
#define HR_FIND_VECTOR_JOB(job, name)                                                              \
    if (strcmp(name, "avx512") == 0) return &hr_##job##_avx512;                                    \
    if (strcmp(name, "avx2") == 0) return &hr_##job##_avx2
#else
#define HR_FIND_VECTOR_JOB(job, name) (void)name
#endif

#define HR_DECLARE_JOB(job)                                                                        \
    extern const hr_##job hr_##job##_baseline, hr_##job##_avx2, hr_##job##_avx512;                 \
    static inline const hr_##job *hr_find_##job(const hr_kernels *kernels) {                       \
        HR_FIND_VECTOR_JOB(job, kernels->name);                                                    \
        return &hr_##job##_baseline;                                                               \
    }

#endif
