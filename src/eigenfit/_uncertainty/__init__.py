"""The calibration of intervals and of probabilities, and how unusual a row is."""
