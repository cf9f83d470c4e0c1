"""What the benchmark and the GPU check share."""
