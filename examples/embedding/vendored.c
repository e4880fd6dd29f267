/* hetreg's kernels from plain C. With CSRC set to hetreg.get_include(), or a copy of it:
 *   cc -std=c11 -O2 -ffp-contract=off -I$CSRC vendored.c $CSRC/{api,dispatch,target}.c -lm */
#include <stdio.h>
#include <stdlib.h>

#include "hetreg.h"

int main(void) {
    const double x[] = {0, 1, 2, 3}, y[] = {1, 3, 4, 8};
    const hr_data data = {.n = 4, .p = 1, .x = x, .row_stride = 1, .y = y, .y_stride = 1};
    const hr_kernels *kernels = hr_find_kernels(NULL);
    double coef[2], se[2], *work = malloc(hr_work_doubles(kernels, data.p) * sizeof(double));
    if (work == NULL || hr_fit(kernels, &data, 1, HR_HC3, coef, se, NULL, work) != HR_OK) return 1;
    printf("%.12g %.12g\n", coef[1], se[1]);
    free(work);
    return 0;
}
