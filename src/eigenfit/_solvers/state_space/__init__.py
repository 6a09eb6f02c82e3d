"""Exact fits of a series in linear time, by a Kalman filter and smoother."""
