"""Each case builds its data and returns the calls to time: ours first, then the peers'."""
