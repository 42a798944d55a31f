"""Saved policies and saved training runs."""

from jaxrl.checkpoints.saved_policy import load_policy, save_policy

__all__ = ["load_policy", "save_policy"]
