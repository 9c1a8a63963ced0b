"""Facts out of handbooks: how many are found, how many are true, and how many come back in chat."""
