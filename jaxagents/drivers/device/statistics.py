"""From a rollout's trace, fetched to the host, to a behavior's statistics."""

import numpy as np

from jaxagents.drivers.device.rollout import Trace
from jaxagents.metrics import statistics
from jaxagents.metrics.behavior_metrics import BehaviorMetrics
from jaxagents.metrics.statistics import Episodes


def episodes_in(trace: Trace, rows: slice) -> tuple[Episodes, np.ndarray]:
    """Returns the episodes that ended in these rows, and what their mates had earned."""
    ended = np.asarray(trace.ended[rows])
    return Episodes(*(total[rows][ended] for total in trace.totals)), np.asarray(trace.mate_reward[rows][ended])


def record_steps(metrics: BehaviorMetrics, trace: Trace, rows: slice, elos: list[float], *, grouped: bool) -> None:
    """Records all but the episodes."""
    valid = np.asarray(trace.valid[rows])
    ended = np.asarray(trace.ended[rows])
    metrics.statistics.add(statistics.ENTROPY, trace.entropy[rows][valid])
    if elos:
        metrics.statistics.add(statistics.ELO, elos)
    if grouped:
        group_rewards = trace.totals.group_reward[rows][ended & trace.group_ended[rows]]
        metrics.statistics.add(statistics.GROUP_REWARD, group_rewards, statistics.Method.HISTOGRAM)
    if trace.rewards is not None and valid.any():
        _, agents = np.nonzero(valid)
        begins = np.asarray(trace.totals.length[rows] == 1)
        metrics.record_stream_rewards(agents, trace.rewards[rows][valid], begins[valid], ended[valid])
        metrics.statistics.merge(metrics.statistics.take_local())
