"""Reads and writes users' tables, for logs and predictions alike. It knows nothing of RL."""
