"""Additive models: a table of effects for each column and for a few pairs, set by the evidence."""
