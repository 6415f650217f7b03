"""Readers that turn a file into headings, paragraphs and code."""
