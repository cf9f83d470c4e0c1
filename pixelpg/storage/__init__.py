"""Run folders and the files in them. Nothing here is a pickle."""
