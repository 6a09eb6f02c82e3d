"""Bayesian inference: likelihoods, expectation propagation, the evidence, and learning by it."""
