"""Read tickets from the files that people send."""
