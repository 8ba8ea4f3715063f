"""The device's program for a task with one behavior, without the mappings by name."""

from typing import NamedTuple

from jaxagents.drivers.device.program import DeviceProgram, RoundInputs, learning_for, teams_by_behavior
from jaxagents.env.task import Scene


class Solo(NamedTuple):
    program: DeviceProgram
    name: str

    @classmethod
    def of(cls, task, algorithm, schedule, max_steps=10**6, **options):
        scene = Scene(task)
        (name,) = teams_by_behavior(scene)
        return cls(DeviceProgram(scene, (learning_for(scene, name, algorithm, schedule, max_steps, **options),)), name)

    @property
    def on_several_devices(self):
        return self.program.on_several_devices

    def start(self, key):
        return self.program.start(key)

    def iterate(self, state, rollout, coefficients):
        name = self.name
        result = self.program.iterate(RoundInputs({name: state}, {name: coefficients}, {name: 1.0}, {}), rollout)
        return result.states[name], result.rollout, result.traces[name], result.metrics[name]
