"""Collect, update, log and save."""
