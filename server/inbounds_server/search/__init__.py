"""The documentation behind `search_docs`: `sync` writes the index and `index` searches it."""
