"""What `[jobs]` and `[[lookups]]` share: one bounded read of a database or a JSON API."""
