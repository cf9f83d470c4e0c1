"""Logged episodes: write them, read them, and draw demonstrations from them."""
