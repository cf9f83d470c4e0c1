"""Where the work runs: devices, workers, child processes, and the guard around users' code."""
