"""Film a policy at play, with overlays."""
