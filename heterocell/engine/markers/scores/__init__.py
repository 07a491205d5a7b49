"""Scores of predictions (AUC, R², relative error) and their confidence intervals."""
