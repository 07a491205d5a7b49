"""Machine code that works on many cells at once, one in each SIMD lane."""
