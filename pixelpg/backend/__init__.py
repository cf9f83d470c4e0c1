"""Where the work runs: device, workers, random streams and CUDA graphs."""
