"""Playing a trained policy: one decision at a time, or whole episodes side by side."""
