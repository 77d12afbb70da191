"""Estimators, and the training set that they are fitted to."""
