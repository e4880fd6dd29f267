"""A signal ends a long solve from within."""

import signal
import threading

import numpy as np
import pytest

from hetreg._kernels.quantile import solve_quantile


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer")
def test_a_signal_stops_the_quantile_solver_and_its_helper(rng):
    z, y = rng.standard_normal((400, 8192)), rng.standard_normal(8192)
    problem = (z, y, np.ones(8192), np.linalg.norm(z, axis=0), 0.5, 0)
    coef, stopped = np.zeros((2, 400)), []

    def solve(start):
        try:
            solve_quantile(*problem, start)
        except KeyboardInterrupt:
            stopped.append(True)

    helper = threading.Thread(target=solve, args=[coef[1]], name="hetreg")
    handler = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        helper.start()
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.1)
        solve(coef[0])
        helper.join()
    finally:
        signal.signal(signal.SIGVTALRM, handler)
    assert stopped == [True, True]
    assert not coef.any()  # neither got as far as an answer
