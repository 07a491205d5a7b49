"""Estimation, uncertainty and comparison for any `Objective`. Nothing here knows a model."""
