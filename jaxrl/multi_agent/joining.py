"""Makes one row of the agents' rows at each step."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import jax
import numpy as np

from jaxrl._core import messages
from jaxrl._core.types import PyTree
from jaxrl.batch import SampleBatch, schema
from jaxrl.multi_agent.batch import MultiAgentBatch
from jaxrl.multi_agent.config import AgentID, in_order

_FLAGS = (*schema.ENDS, "diverged")


def join(
    batch: MultiAgentBatch,
    mapping: Mapping[AgentID, str],
    reward_of: AgentID | None,
    agents: Sequence[AgentID] | None,
) -> SampleBatch:
    """The logs may have mapped agents to other policies than `mapping` does."""
    if not isinstance(batch, MultiAgentBatch):
        raise ValueError(f"A joint policy needs a MultiAgentBatch, not a {type(batch).__name__}.")
    if reward_of is not None and reward_of not in mapping:
        raise ValueError(messages.unknown("agent", reward_of, map(str, mapping)))
    if agents is not None and in_order(agents) != in_order(mapping):
        raise ValueError(f"agents must be an order of {list(mapping)}, unlike {agents!r}.")
    places = list(agents or in_order(mapping))
    found = list(_by_agent(batch, {agent: mapping[agent] for agent in places}))
    for agent in mapping:
        if (count := [x for x, _, _ in found].count(agent)) != 1:
            raise ValueError(f"Agent {agent!r} must have rows under one policy, not {count}.")
    logged = {agent: policy for agent, policy, _ in found}
    if agents is None and logged != mapping and sorted(logged.values()) == sorted(mapping.values()):
        raise ValueError(
            f"Read with agent_index counting {places}, the logs map {logged}, and the policy maps "
            f"{dict(mapping)}. Pass `agents=`, in the order of the logs' agent_index."
        )
    rows = {agent: columns for agent, _, columns in found}

    (leader, first), *others = rows.items()
    for agent, own in others:
        if not all(np.array_equal(own[name], first[name]) for name in ("eps_id", "t")):
            raise ValueError(
                f"Every agent must act at every step, but {agent!r} and {leader!r} have rows at "
                "different eps_id or t."
            )

    def each(name: str) -> np.ndarray:
        return np.stack([own[name] for own in rows.values()])

    shared = set(first).intersection(*rows.values())
    columns: dict[str, PyTree] = {x: first[x] for x in shared & {"eps_id", "t", "discounts"}}
    columns |= {x: each(x).any(axis=0) for x in shared.intersection(_FLAGS)}
    columns |= {x: {a: rows[a][x] for a in rows} for x in shared.intersection(schema.VECTORS)}
    rewards = each("rewards")
    mean = rewards.mean(axis=0, dtype=float)  # in float64, the mean of equals is exact
    columns["rewards"] = mean if reward_of is None else rows[reward_of]["rewards"]
    if "action_logp" in shared:
        columns["action_logp"] = each("action_logp").sum(axis=0)
    return SampleBatch.from_trees(jax.device_put(columns))


def _by_agent(
    batch: MultiAgentBatch, mapping: Mapping[AgentID, str]
) -> Iterator[tuple[AgentID, str, dict[str, PyTree]]]:
    """Each agent's policy in the logs, and its columns in order of episode and step."""
    agents = list(mapping)
    for policy, rows in batch.policy_batches.items():
        if not rows.count:
            continue
        rows = jax.device_get(rows.flatten())
        followers = [i for i, name in enumerate(mapping.values()) if name == policy]
        needed = [*schema.REQUIRED, "eps_id", "t", *["agent_index"] * (len(followers) != 1)]
        if missing := [name for name in needed if name not in rows]:
            raise ValueError(f"The batch of {policy!r} lacks these columns: {', '.join(missing)}.")
        numbers = rows["agent_index"] if "agent_index" in rows else np.repeat(followers, rows.count)
        order = np.lexsort((rows["t"], rows["eps_id"]))
        for number in np.unique(numbers).tolist():
            if number not in range(len(agents)):
                raise ValueError(
                    f"The batch of {policy!r} has the agent_index {number}, which must be a place "
                    f"among the agents {agents}."
                )
            columns = dict(rows[order[numbers[order] == number]])
            if "action_prob" in columns and "action_logp" not in columns:
                with np.errstate(divide="ignore", invalid="ignore"):  # an estimator reports it
                    columns["action_logp"] = np.log(columns["action_prob"])
            yield agents[int(number)], policy, columns
