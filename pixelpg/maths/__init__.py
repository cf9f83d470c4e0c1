"""Pure functions: returns, distributions, losses and statistics."""
