"""From spaces and observations to the network's inputs, and from its outputs to actions."""
