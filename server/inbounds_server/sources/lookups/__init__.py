"""The narrow, read-only tools that the operator defines in `[[lookups]]`."""
