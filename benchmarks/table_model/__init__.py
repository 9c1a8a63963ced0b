"""A chatting model in the `qwen4exp` architecture, with a trained n-gram table of the real one's length."""
