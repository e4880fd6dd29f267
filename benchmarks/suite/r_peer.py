"""Runs a peer in Rscript, which times itself."""

import subprocess
import tempfile

import numpy as np


def in_r(X, y, call, setup=""):
    """Give the least seconds of an R call on X and y, within a minute and 12 GB."""
    package = call.partition("::")[0].split()[-1].rpartition("(")[-1]
    with tempfile.NamedTemporaryFile() as file:
        np.column_stack([X, y]).T.tofile(file.name)
        script = f"""
            d <- matrix(readBin("{file.name}", "double", {X.size + y.size}), {len(y)})
            X <- d[, -ncol(d)]; y <- d[, ncol(d)]
            invisible(loadNamespace("{package}")); pdf(NULL); {setup}
            each <- function(times) system.time(for (i in 1:times) {call})[["elapsed"]] / times
            first <- each(1); cat(first, "\\n")
            if (first < 3) cat(each(ceiling(0.3 / (first + 0.001))))
        """
        command = ["prlimit", "--as=12000000000", "Rscript", "-e", script]
        try:
            done = subprocess.run(command, capture_output=True, timeout=60)
        except subprocess.TimeoutExpired:
            raise TimeoutError from None
    if b"cannot allocate" in done.stderr or b"bad_alloc" in done.stderr:
        raise MemoryError
    done.check_returncode()
    return float(done.stdout.split()[-1])
