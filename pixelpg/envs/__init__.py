"""Make environments, try them, and step them in batches. Nothing here imports torch."""
