/* Batches of location-scale regression. */
#ifndef HR_BATCH_SCALE_H
#define HR_BATCH_SCALE_H

#include "members/members.h"

/* The plain sandwich is HC0 or CR0, and the inflated one HC1 or CR1. */
typedef enum {
    HR_SCALE_NONE,
    HR_SCALE_CLASSICAL,
    HR_SCALE_PLAIN,
    HR_SCALE_INFLATED,
    HR_SCALE_JACKKNIFE
} hr_scale_cov;

typedef struct {
    int first_term, n_terms; /* the scale's columns among the rows'; n_terms counts its intercept */
    int log_link, reml;
    int is_sample; /* the weights are probability weights */
    hr_scale_cov cov;
    const int32_t *clusters; /* or NULL */
    int satterthwaite;
    hr_estimates out; /* its statistics are the scale's coefficients, their errors, and loglik */
} hr_scales;

typedef struct {
    int (*fit)(const hr_members *members, hr_scales *job); /* -1 if memory runs out */
} hr_batch_scale;

HR_DECLARE_JOB(batch_scale)

#endif
