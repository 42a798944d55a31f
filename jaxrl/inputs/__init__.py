"""Finds a policy's observations in a user's arrays, dicts and tables."""
