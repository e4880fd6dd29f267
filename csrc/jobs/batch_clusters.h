/* Batches of least squares with labels: one way of clusters, one absorbed factor, or both. */
#ifndef HR_BATCH_CLUSTERS_H
#define HR_BATCH_CLUSTERS_H

#include "members/members.h"

enum {
    HR_LABELLED_RANK,
    HR_LABELLED_RSS,
    HR_LABELLED_TSS,       /* within levels */
    HR_LABELLED_EXPLAINED, /* by the levels */
    HR_LABELLED_LEVELS,
    HR_LABELLED_ON_LEVELS, /* 1 if the jackknife left out whole levels */
    HR_LABELLED_STATISTICS
};

typedef struct {
    const int32_t *clusters, *levels; /* a code for each row, or NULL */
    hr_cluster_kind kind;             /* with clusters */
    hr_cov cov;                       /* without */
    int satterthwaite;
    /* Without clusters, levels are left out whole if they have at most `short_level` rows on
     * average, and number at least `levels_per_row` times that. */
    double short_level, levels_per_row;
    double most_dummy_work; /* crossing levels are declined beyond this; see leave_out.py */
    hr_estimates out;
    /* Each level's code and intercept, member after member; the job moves these pointers on. */
    int32_t *effect_codes;
    double *effects;
} hr_labelled;

typedef struct {
    int (*fit)(const hr_members *members, hr_labelled *job); /* -1 if memory runs out */
} hr_batch_clusters;

HR_DECLARE_JOB(batch_clusters)

#endif
