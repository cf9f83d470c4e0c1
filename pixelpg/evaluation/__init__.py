"""Score policies, and compare and plot runs."""
