"""Where environments run. Each back end makes `RawStep`s and nothing else."""
