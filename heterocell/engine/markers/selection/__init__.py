"""Model selection: splits, cross-validation, tuning, and the search over sets of markers."""
