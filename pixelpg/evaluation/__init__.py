"""Score policies by play or from logs, log their episodes, and compare and plot runs."""
