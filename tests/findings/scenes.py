"""A small game, and the ways in which a developer could get it wrong."""

import numpy as np

from jaxagents import ActionSpec, BehaviorSpec, ObservationSpec
from jaxagents.env.base_env import BehaviorMapping, DecisionSteps, TerminalSteps
from jaxagents.env.stepped import SteppedEnv


class Courier(SteppedEnv):
    """Slide across a platform to a parcel, without falling off. Good play earns almost 1."""

    agents, max_step, edge = 32, 60, 5.0
    sensors = (ObservationSpec((6,), name="VectorSensor_size6"),)
    actions = ActionSpec(2, ())

    def __init__(self, seed=0):
        super().__init__()
        self.random = np.random.default_rng(seed)
        self.position, self.velocity, self.parcel = np.zeros((3, self.agents, 2))
        self.age, self.frames = np.zeros(self.agents, int), 0

    @property
    def behavior_specs(self):
        return BehaviorMapping({"Courier?team=0": BehaviorSpec(self.sensors, self.actions)})

    def begin(self, which):
        self.position[which], self.parcel[which] = self.random.uniform(-3, 3, (2, which.sum(), 2))
        self.velocity[which], self.age[which] = 0, 0

    def push(self, action):
        return 0.25 * action.continuous

    def observe(self):
        return [np.hstack([self.position / 5, self.velocity, (self.parcel - self.position) / 5])]

    def outcome(self, arrived, fell, action):
        """Returns the rewards, and which episodes end."""
        return 1.0 * arrived - 1.0 * fell - 0.002, arrived | fell

    def _advance(self, actions):
        reward, ended = np.zeros(self.agents), np.zeros(self.agents, bool)
        if actions:
            (action,) = actions.values()
            self.velocity = 0.7 * self.velocity + self.push(action)
            self.position += self.velocity
            self.age, self.frames = self.age + 1, self.frames + 1
            arrived = np.linalg.norm(self.parcel - self.position, axis=1) < 0.7
            reward, ended = self.outcome(arrived, np.abs(self.position).max(axis=1) > self.edge, action)
        over = ended | (self.age >= self.max_step)
        terminals = TerminalSteps(interrupted=~ended[over], **self._columns(over, reward))
        self.begin(over | (not actions))
        decisions = DecisionSteps(action_mask=None, **self._columns(np.ones_like(over), reward * ~over))
        return {"Courier?team=0": (decisions, terminals)}

    def _columns(self, which, reward):
        nothing = np.zeros(which.sum(), np.int32)
        obs = [np.float32(values[which]) for values in self.observe()]
        ids = {"agent_id": np.flatnonzero(which).astype(np.int32), "group_id": nothing}
        return ids | {"obs": obs, "reward": np.float32(reward[which]), "group_reward": np.float32(nothing)}


class Buttons(Courier):
    actions = ActionSpec(0, (5,))

    def push(self, action):
        return 0.25 * np.array([(0, 0), (1, 0), (-1, 0), (0, 1), (0, -1)])[action.discrete[:, 0]]


class Heavy(Courier):
    """It sees no velocity, and a push shows only a step later, and faintly."""

    sensors, earlier = (ObservationSpec((4,), name="VectorSensor_size4"),), 0

    def push(self, action):
        push, self.earlier = self.earlier + self.random.normal(0, 0.1, (self.agents, 2)), 0.05 * action.continuous
        return push

    def observe(self):
        return [np.hstack([self.position, self.parcel]) / 5]


class Quiz(Buttons):
    """Nothing moves. The right answer is shown, or with `delay` was shown at the episode's start."""

    sensors, delay = (ObservationSpec((3,), name="Question"),), 0

    def push(self, action):
        return 0

    def observe(self):
        return [np.column_stack([self.parcel * (self.age == 0)[:, None], self.age / 5])]

    def outcome(self, arrived, fell, action):
        asked = self.age > self.delay
        return asked * np.where((action.discrete[:, 0] < 2) == (self.parcel[:, 0] > 0), 1.0, -1.0), asked


class Memory(Quiz):
    delay = 5


class WindUp(Buttons):
    """A push comes three decisions after its button."""

    queue = (0, 0, 0)

    def push(self, action):
        due, *self.queue = *self.queue, super().push(action)
        return due


class Patient(Courier):
    """Only arriving pays, and at first only the lucky episodes have ended."""

    max_step = 200

    def outcome(self, arrived, fell, action):
        self.position = self.position.clip(-8, 8)
        return 1.0 * arrived, arrived


class Level(Courier):
    """It observes its height, on a flat floor."""

    sensors = (ObservationSpec((7,), name="VectorSensor_size7"),)

    def observe(self):
        return [np.column_stack([super().observe()[0], np.full(self.agents, 0.5)])]


class KinematicWithFlag(Level):
    def observe(self):
        return [np.column_stack([Courier.observe(self)[0] * [1, 1, 0, 0, 1, 1], self.position[:, 0] > 0])]


class Cells(Courier):
    def observe(self):
        return [np.round(5 * super().observe()[0]) * [1, 1, 0, 0, 1, 1]]


class StandIn(Courier):
    """It often sees float.MaxValue, for "no parcel in sight"."""

    def observe(self):
        (values,) = super().observe()
        values[self.random.random(self.agents) < 0.05, 4] = 3.4e38
        return [values]


class Salary(Courier):
    """No reward is huge, but their sum is."""

    def outcome(self, arrived, fell, action):
        return 20 - np.linalg.norm(self.parcel - self.position, axis=1).clip(0, 10), np.zeros(self.agents, bool)


class Centimetres(Courier):
    def observe(self):
        return [super().observe()[0] * [1, 1, 1, 1, 500, 500]]


class Kilometres(Courier):
    def observe(self):
        return [super().observe()[0] / 5000]


class Spike(Courier):
    spike_frame = 20

    def observe(self):
        (values,) = super().observe()
        values[0, 3] = 1e10 if self.frames == self.spike_frame else values[0, 3]
        return [values]


class LateSpike(Spike):
    spike_frame = 330  # Between two stretches that are watched.


class Kinematic(Courier):
    def observe(self):
        return [super().observe()[0] * [1, 1, 0, 0, 1, 1]]


class Untagged(Courier):
    sensors = (*Courier.sensors, ObservationSpec((2,), name="RayPerceptionSensor"))

    def observe(self):
        return [*super().observe(), self.position * [0, 0.2]]


class BlackCamera(Courier):
    sensors = (*Courier.sensors, ObservationSpec((1, 20, 20), (1, 2, 2), name="GrayscaleCamera", compressed=True))

    def observe(self):
        return [*super().observe(), np.zeros((self.agents, 1, 20, 20))]


class Unseeing(Courier):
    def observe(self):
        return [np.ones((self.agents, 6))]


class Unpaid(Courier):
    def outcome(self, arrived, fell, action):
        return np.zeros(self.agents), arrived | fell


class Doomed(Courier):
    """The parcel's trigger never fires, and every episode ends with a fall."""

    max_step, edge = 10**9, 3.2

    def outcome(self, arrived, fell, action):
        return -1.0 * fell, fell


class Jackpot(Courier):
    factor = 1000

    def outcome(self, arrived, fell, action):
        reward, ended = super().outcome(arrived, fell, action)
        return self.factor * reward, ended


class Pennies(Jackpot):
    factor = 1e-4


class Forever(Courier):
    agents, max_step = 16, 10**9

    def outcome(self, arrived, fell, action):
        self.position = self.position.clip(-5, 5)
        return 1.0 * arrived - 0.002, np.zeros(self.agents, bool)


class BelowTheFloor(Courier):
    def outcome(self, arrived, fell, action):
        return -np.ones(self.agents), np.ones(self.agents, bool)


class Unwired(Courier):
    """The actions are never applied, and a wind blows the agent about."""

    def push(self, action):
        return self.random.normal(0, 0.2, (self.agents, 2))


class Adrift(Courier):
    """The actions are never applied, and a current that depends on the place carries the agent."""

    def push(self, action):
        return 0.1 * np.sin(3 * self.position[:, ::-1]) + 0.03 * np.sign(self.parcel)


class UnwiredButtons(Unwired):
    actions = Buttons.actions


class UnwiredWithMask(UnwiredButtons):
    def _advance(self, actions):
        steps = super()._advance(actions)
        steps["Courier?team=0"][0].action_mask = [np.tile(np.arange(5) == 4, (self.agents, 1))]
        return steps


class Hurried(Courier):
    """Each step costs a fifth of a fall, and the parcel is out of reach."""

    def outcome(self, arrived, fell, action):
        return -0.2 - 1.0 * fell, fell


class Sprint(Courier):
    """Each step costs, and the one way to end an episode is to arrive."""

    def outcome(self, arrived, fell, action):
        self.position = self.position.clip(-4, 4)
        return -np.ones(self.agents), arrived


class HiddenParcel(Courier):
    """Episodes are short, and pay for ending near a parcel that is never shown."""

    max_step = 5
    sensors = (ObservationSpec((5,), name="VectorSensor_size5"),)

    def observe(self):
        return [np.column_stack([self.position / 5, self.velocity, self.age / 5])]

    def outcome(self, arrived, fell, action):
        last = self.age == self.max_step
        return last * np.sign(self.parcel[:, 0] * self.position[:, 0]), last


class HiddenParcelButtons(HiddenParcel, Buttons):
    """No choice is better than another, so a policy that settles on one has only stopped exploring."""


class Worn(Courier):
    """After a while, the motors weaken for good."""

    def push(self, action):
        return super().push(action) * (1 if self.frames < 1500 else 0.01)
