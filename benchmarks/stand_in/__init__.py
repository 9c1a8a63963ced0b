"""A language model with no table, given one of Qwen3.8-Flash-Next's addressing, for measuring what rows can hold."""
