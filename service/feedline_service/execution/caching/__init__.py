"""The cache of samples as they are before the first random op."""
