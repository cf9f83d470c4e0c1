"""The parts of a recording: the picture of the game, and the cards beside it."""
