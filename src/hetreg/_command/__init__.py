"""The parts of the hetreg command."""
