"""Files that outlive a run."""

from jaxrl.io.checkpoint import load_policy, save_policy

__all__ = ["load_policy", "save_policy"]
