"""A dataset's columns as features and a target, without ids and leakage."""
