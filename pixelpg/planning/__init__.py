"""From the user's settings, a trial of the game and any saved policy to one frozen plan."""
