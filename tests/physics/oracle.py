"""One step of an engine from many states, against C MuJoCo's."""

import jax
import mujoco
import numpy as np

from tests.physics.models import simulate

FIELDS = ("qpos", "qvel", "act", "actuator_force", "qfrc_actuator", "cfrc_ext", "sensordata")


def step_errors(physics, model, states):
    """For each field and each sensor, the worst |error| / (1 + |value|) from each state."""

    def step(state):
        data = physics.replace(legacy_step=False).with_data(**state).step().data
        return {name: getattr(data, name) for name in FIELDS}

    actual = jax.device_get(jax.jit(jax.vmap(step))(states))
    rows = (dict(zip(states, row, strict=True)) for row in zip(*states.values(), strict=True))
    stepped = [simulate(model, 1, legacy=False, **row) for row in rows]
    expected = {name: np.array([getattr(data, name) for data in stepped]) for name in FIELDS}
    for fields in (actual, expected):
        readings = np.split(fields.pop("sensordata"), model.sensor_adr[1:], axis=1)
        for i, (kind, reading) in enumerate(zip(model.sensor_type, readings, strict=False)):
            fields[f"{mujoco.mjtSensor(kind).name} {i}"] = reading
    return {
        name: _largest(actual[name] - x) / (1 + _largest(x))
        for name, x in expected.items()
        if x.size
    }


def _largest(rows):
    return np.abs(rows).reshape(len(rows), -1).max(axis=1)
