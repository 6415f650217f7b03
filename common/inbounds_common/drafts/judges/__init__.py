"""Judges ask whether a claim follows from its evidence. Unlike the checks, they take time and may fail."""
