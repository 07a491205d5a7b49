"""The plots of a fitted mixture."""
