"""Training runs, and what is done with their policies: evaluating, logging and filming."""
