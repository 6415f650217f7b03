"""The review desk: a web page on which an employee judges drafts and handoffs."""
