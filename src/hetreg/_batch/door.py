"""From a batch's members to its result, whichever kind they are."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from hetreg._base.errors import quietly
from hetreg._base.results import frozen
from hetreg._base.types import Floats
from hetreg._batch.estimate import fit_batch, is_plain, least_squares_family, warn_of_failures
from hetreg._batch.members import Members
from hetreg._batch.outcomes import Family, Outcomes
from hetreg._batch.result import BatchFit
from hetreg._batch.routes import Stack
from hetreg._batch.streamed import StreamedGroups
from hetreg._inference.robust import Robust


def fit_members(members: Members, family: Family | None = None) -> BatchFit:
    """Fit every member, and warn once of those that fail. The default family is least squares."""
    if len(members) and not isinstance(members, StreamedGroups):
        fits = fit_batch(members, family)
        fits = replace(fits, n_unkeyed=members.count_unkeyed(), refit=fit_members)
    else:
        fits = _fit_without_grouping(members, family)
    fits.coef  # noqa: B018  (finding a lost reference level reads the rows, which may change)
    return fits


def _fit_without_grouping(members: Members, family: Family | None) -> BatchFit:
    """Fit a stream's groups, or none at all."""
    task = members.whole_task()
    family, covariance = family or least_squares_family(task), task.covariance
    outcomes, cov = None, covariance.name
    if not len(members):
        stack = Stack(0, len(task.problem.predictors.names) + task.problem.predictors.intercept)
        outcomes = None if is_plain(task, family) else Outcomes(np.array([], dtype=str), {}, ())
    elif is_plain(task, family):
        with_degrees = isinstance(covariance, Robust) and covariance.satterthwaite
        stack = members.fit_compiled(covariance.name, lambda _: None, with_degrees=with_degrees)
    else:
        assert isinstance(members, StreamedGroups)
        stack = members.fit_compiled("none", lambda _: None)
        outcomes, cov = _fit_in_shares(members, family)
    n_dropped, threads = stack["n_missing"].astype(np.int64), task.problem.source.sample().threads
    parts = (members, task.model(), family, stack, outcomes, cov, frozen(n_dropped))
    fits = BatchFit(*parts, members.count_unkeyed(), fit_members, threads)
    warn_of_failures(fits)
    return fits


def _fit_in_shares(members: StreamedGroups, family: Family) -> tuple[Outcomes, str]:
    """Bring as many groups into memory at a time as the limit allows. Also names the covariance."""
    status, cov = np.empty(len(members), dtype=object), members.whole_task().covariance.name
    values: dict[str, Floats] = {}
    for number in range(members.shares[-1] + 1):
        with quietly():
            fits = fit_batch(members.share(number), family)
        places = members.index.find(fits.members.keys)
        own = {name: getattr(fits, name) for name in ("df", "rank", *family.shapes)}
        for name, stacked in (own | {"coef": fits.lines, "se": fits.se}).items():
            values.setdefault(name, np.empty((len(members), *stacked.shape[1:])))[places] = stacked
        status[places] = fits.status
        cov = fits.cov if (fits.status == "ok").any() else cov
    return Outcomes(frozen(status.astype(str)), values), cov
