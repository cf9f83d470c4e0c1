"""One short file for each algorithm. None imports another, and none has a base class."""
