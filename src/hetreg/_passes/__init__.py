"""Passes over rows: their mergeable states, the block plan, and the sources they run on."""
