"""Changing a bank while the line runs: a lesson is tried and previewed, then applied or dropped."""
