"""A pygame script or a web page, unchanged, as an environment."""
