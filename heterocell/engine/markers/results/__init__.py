"""What a markers job yields: its ranking, its report, and predictors for other cells."""
