"""Runs a peer in Rscript, which times itself."""

import subprocess
import tempfile


def in_r(frame, call, setup):
    """Give the least seconds of an R call on the frame d, within a minute and 12 GB."""
    package = call.partition("::")[0].split()[-1].rpartition("(")[-1]
    with tempfile.NamedTemporaryFile() as file:
        frame.to_numpy(float).T.tofile(file.name)
        script = f"""
            d <- data.frame(matrix(readBin("{file.name}", "double", {frame.size}), {len(frame)}))
            names(d) <- c({", ".join(map(repr, frame))})
            invisible(loadNamespace("{package}")); pdf(NULL); {setup}
            each <- function(times) system.time(for (i in 1:times) {call})[["elapsed"]] / times
            first <- each(1); cat(first, "\\n")
            if (first < 3) cat(each(ceiling(0.3 / (first + 0.001))))
        """
        command = ["prlimit", "--as=12000000000", "Rscript", "-e", script]
        try:
            done = subprocess.run(command, capture_output=True, timeout=60)
        except subprocess.TimeoutExpired:
            raise TimeoutError("over a minute") from None
    if b"cannot allocate" in done.stderr or b"bad_alloc" in done.stderr:
        raise MemoryError("over 12 GB")
    done.check_returncode()
    return float(done.stdout.split()[-1])
