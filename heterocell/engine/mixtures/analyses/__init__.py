"""The jobs on a finished fit: tests, profiles, posteriors and predictions."""
