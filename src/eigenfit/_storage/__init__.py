"""Model files, pickles, and all that serves older formats. docs/model-file.md describes them.

This file imports nothing, since `registry` and `old_pickles` load with the package itself.
"""
