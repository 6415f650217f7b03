"""The desk's pages: each takes a request and gives a response."""
