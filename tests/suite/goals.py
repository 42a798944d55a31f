"""For each domain, a function that puts dm_control's physics where its tasks are well done.

Each is given the default pose, the model of a fresh episode, and a random generator.
"""

import numpy as np


def stay(physics, task, rng):
    """The default pose is the goal."""


def moving(dof, scale=4):
    def goal(physics, task, rng):
        physics.data.qvel[dof] = scale * rng.uniform(-1, 1.5) ** 3

    return goal


def target_at(geom):
    def goal(physics, task, rng):
        physics.named.model.geom_pos["target"] = physics.named.data.geom_xpos[geom]

    return goal


def ball_in_cup(physics, task, rng):
    data = physics.named.data
    data.qpos[["ball_x", "ball_z"]] = (data.site_xpos["target"] - data.xpos["ball"])[::2]


def dog(physics, task, rng):
    data = physics.named.data
    data.qpos["root"][2] -= rng.uniform(0, 0.01)  # so that its feet bear weight
    if rng.random() < 0.2:  # toppled, or on the way there
        roll = rng.uniform(0, np.pi)
        data.qpos["root"][2:] = rng.uniform(0.2, 0.5), np.cos(roll / 2), np.sin(roll / 2), 0, 0
    if task != "fetch":
        moving(0, scale=8)(physics, task, rng)
    elif rng.random() < 0.3:
        data.qpos["ball_root"][:3] = data.site_xpos[["upper_bite", "lower_bite"]].mean(axis=0)
    else:
        data.qpos["ball_root"][:3] = rng.uniform(0, 0.3), 0, 0.04


def finger(physics, task, rng):
    if task == "spin":
        physics.named.data.qvel["hinge"] = rng.uniform(-25, 25)
    else:
        physics.named.model.site_pos["target"] = physics.named.data.site_xpos["tip"]


def fish(physics, task, rng):
    if task == "swim":
        target_at("mouth")(physics, task, rng)


def humanoid_cmu(physics, task, rng):
    physics.data.qpos[2:7] = 1.1, np.sqrt(0.5), np.sqrt(0.5), 0, 0
    moving(0)(physics, task, rng)


def manipulator(physics, task, rng):
    prop, data = task.split("_")[1], physics.named.data
    if rng.random() < 0.3:  # in the hand, which points up
        place = *data.site_xpos["grasp"][::2], np.pi
    else:
        w, y = data.xquat[f"target_{prop}"][::2]
        place = *data.xpos[f"target_{prop}"][::2], 2 * np.arctan2(y, w)
    data.qpos[[f"{prop}_{axis}" for axis in "xzy"]] = place


def quadruped(physics, task, rng):
    qpos = physics.named.data.qpos
    if task == "escape":
        qpos["root"][:3] = *rng.uniform(-30, 30, 2), 6
    elif task == "fetch":
        qpos["root"][0], qpos["ball_root"][:3] = -0.8, (0, 0, 0.15)
    else:
        moving(0)(physics, task, rng)


def stacker(physics, task, rng):
    """A tower of boxes in any order, which sometimes ends too close to the hand."""
    data, target = physics.named.data, physics.named.model.body_pos["target"]
    if rng.random() < 0.3:
        target[::2] = data.site_xpos["grasp"][::2] + np.array([rng.uniform(0.07, 0.12), 0])
    for below, box in enumerate(rng.permutation(int(task[-1]))):
        level = target[2] - 0.044 * below
        data.qpos[[f"box{box}_x", f"box{box}_z"]] = target[0], level if level > 0 else 1 + below


GOALS = {
    "acrobot": stay,
    "ball_in_cup": ball_in_cup,
    "cartpole": stay,
    "cheetah": moving(0),
    "dog": dog,
    "finger": finger,
    "fish": fish,
    "hopper": moving(0),
    "humanoid": moving(0),
    "humanoid_CMU": humanoid_cmu,
    "lqr": stay,
    "manipulator": manipulator,
    "pendulum": stay,
    "point_mass": stay,
    "quadruped": quadruped,
    "reacher": target_at("finger"),
    "stacker": stacker,
    "swimmer": target_at("nose"),
    "walker": moving(1),
}
