"""A mixture's likelihood and Newton's method on it, as compiled loops."""
