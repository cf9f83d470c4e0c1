"""Slingshot: a 90-way aiming game that can be learned from pixels in minutes."""
