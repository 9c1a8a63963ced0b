"""Measurements too long for the tests. Each module is a command; reports/ holds the results."""
