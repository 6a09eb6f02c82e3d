"""The nearest-neighbour (Vecchia) approximation, for rough targets in few columns."""
