"""Turn a folder or an archive into a checked skill."""
