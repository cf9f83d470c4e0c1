"""Settings, layered as defaults, preset, file and flags."""
