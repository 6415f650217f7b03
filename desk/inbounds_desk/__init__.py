"""Where tickets come from and drafts go: ticket files, help desks and the review pages."""
