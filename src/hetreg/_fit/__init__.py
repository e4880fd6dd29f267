"""The parts that every result is made of."""
