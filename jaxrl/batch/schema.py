"""The columns that have a meaning."""

DEFAULT_POLICY_ID = "default_policy"
ID_MASK = 2**31 - 1
"""Keeps an episode's id within int32."""

REQUIRED = ("obs", "actions", "rewards")
VECTORS = ("obs", "new_obs", "actions")
ENDS = ("terminateds", "truncateds", "dones")
SCALARS = ("rewards", "action_logp", "action_prob", *ENDS, "discounts", "diverged", "eps_id", "t")
"""Columns with one number a row. Their shape is the batch's."""
IDS = ("eps_id", "agent_index")
KNOWN = (*VECTORS, *SCALARS, "agent_index")

PROBABILITY_TOLERANCES = 1e-2, 1e-4
"""Relative and absolute. A probability and its logarithm are often rounded apart, to few digits."""
