"""Drives one compile, from a model to a variant's plan, code and weights."""
