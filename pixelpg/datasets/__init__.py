"""Logged episodes: write them, read them, and estimate a score from them."""
