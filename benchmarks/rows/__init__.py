"""Measures the graft on a model with a table, beside the published recipe."""
