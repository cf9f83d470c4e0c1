"""Environments as rows. Nothing here imports torch."""
