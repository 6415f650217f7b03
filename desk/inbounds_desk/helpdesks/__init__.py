"""Help desks: a customer's message makes a task, and the task's result goes back as a private note."""
