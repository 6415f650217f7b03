"""Import skills, keep their versions and serve them."""
