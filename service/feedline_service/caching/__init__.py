"""The cache: the results of ops that are not random, kept in the state folder."""
