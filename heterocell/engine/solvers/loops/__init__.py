"""The compiled loops around a step: step control, events, dense output and readouts."""
