/* Chooses among the builds of target.c. HR_HAVE_* say which were compiled. */
#include <string.h>

#include "internal.h"

extern const hr_kernels hr_kernels_baseline, hr_kernels_avx2, hr_kernels_avx512;

static int wanted(const char *name, const hr_kernels *kernels) {
    return name == NULL || strcmp(name, kernels->name) == 0;
}

const hr_kernels *hr_find_kernels(const char *name) {
#ifdef HR_HAVE_AVX512
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512vl") && wanted(name, &hr_kernels_avx512))
        return &hr_kernels_avx512;
#endif
#ifdef HR_HAVE_AVX2
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
        wanted(name, &hr_kernels_avx2))
        return &hr_kernels_avx2;
#endif
    return wanted(name, &hr_kernels_baseline) ? &hr_kernels_baseline : NULL;
}
