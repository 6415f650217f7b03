"""Test from outside, over real HTTP and with the operator's own config, that customers are kept apart."""
