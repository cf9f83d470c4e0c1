"""The environments that come with pixelpg."""
