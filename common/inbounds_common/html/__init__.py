"""Read HTML, for help pages and for mail."""
