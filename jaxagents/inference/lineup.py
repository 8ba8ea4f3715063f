"""Answering a scene's reports with a trained policy for each team."""

from collections.abc import Callable, Hashable, Iterable

from jaxagents.env.source import Report, Source, require_finite, split_team
from jaxagents.inference.trained_policy import TrainedPolicy
from jaxagents.specs import ActionTuple


def agent_keys(report: Report, team: str, agents: Iterable[int]) -> list[Hashable]:
    return [(report.player, team, agent) for agent in agents]


class Lineup:
    """Asks for each team's policy when the team first appears. A team without one gets actions of 0."""

    def __init__(self, policy_for: Callable[[str], TrainedPolicy | None]) -> None:
        self._policy_for = policy_for
        self.policies: dict[str, TrainedPolicy | None] = {}

    def act(self, source: Source, report: Report) -> dict[str, ActionTuple]:
        actions = {}
        for team, (decisions, terminals) in report.steps.items():
            spec = source.behavior_specs[team]
            if team not in self.policies:
                self.policies[team] = self._policy_for(team)
                if policy := self.policies[team]:
                    policy.require_fit(split_team(team)[0], spec)
            require_finite(team, spec, decisions, terminals)
            if policy := self.policies[team]:
                policy.forget(agent_keys(report, team, terminals))
            if decisions and policy:
                actions[team] = policy.act(decisions, agent_keys(report, team, decisions))
            elif decisions:
                actions[team] = spec.action_spec.empty_action(len(decisions))
        return actions
