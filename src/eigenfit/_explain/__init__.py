"""Shapley values, importances and effects, for any function of encoded rows."""
