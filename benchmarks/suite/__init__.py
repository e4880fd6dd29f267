"""The benchmarks. Importing the modules of jobs fills the registry, in this order."""

from . import single, batches, batch_jobs, streams, diagnostics, inference, spread, interfaces  # noqa: F401, I001
