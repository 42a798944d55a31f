"""Trains a quadruped to follow velocity commands, and tests the exported policy in C MuJoCo.

    python examples/quadruped.py [SCENE.xml] [--out runs/quadruped]

The scene needs a robot with a free joint, a keyframe in which it stands, and a motor or a position
servo on each other joint. The default is the Barkour that mujoco-mjx installs, on its rough ground.
The test needs `pip install ".[onnx]"`, and the video OpenGL.
"""

import argparse
import importlib.metadata
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import onnxruntime
from dm_env import specs
from PIL import Image

import jaxrl

BARKOUR = "mujoco/mjx/test_data/barkour_v0/assets/barkour_v0_mjx.xml"
PERIOD = 0.02  # seconds between actions
TOP_SPEEDS = np.array([1.0, 0.5, 1.0])  # forwards and sideways in m/s, and turning in rad/s
COMMAND_SECONDS, PUSH_SECONDS, PUSH_SPEED = 4.0, 4.0, 0.5
REACH = 0.6  # radians by which an action of 1 moves a joint's target
STIFFNESS, DAMPING = 30.0, 0.7  # of the controller, for motors that take torques
STRIDE = 0.4  # seconds: the policy is given a clock, which helps it to find a gait
DROP = 0.06  # metres above the keyframe, from which an episode starts

# These serve both simulators: `xp` is NumPy or jax.numpy.


def in_trunk(xp, qpos, vector):
    """A vector of the world, in the trunk's frame."""
    real, axis = qpos[3], -qpos[4:7]
    return vector + 2 * xp.cross(axis, real * vector + xp.cross(axis, vector))


def velocity(xp, qpos, qvel):
    """What a command asks for."""
    return xp.append(in_trunk(xp, qpos, qvel[:3])[:2], qvel[5])


def senses(xp, model, data, command, action):
    """What the robot's encoders and inertial sensors tell, with the command and the last action."""
    phase = 2 * np.pi * data.time / STRIDE
    up = in_trunk(xp, data.qpos, xp.array([0.0, 0.0, 1.0]))
    joints = data.qpos[7:] - model.key_qpos[0, 7:]
    clock = xp.stack([xp.sin(phase), xp.cos(phase)])
    speed = in_trunk(xp, data.qpos, data.qvel[:3])
    return xp.concatenate([up, speed, data.qvel[3:], joints, command, action, clock])


def control(model, data, action, gain=1.0):
    """A servo's target, or a motor's torque from a PD controller."""
    joints = model.actuator_trnid[:, 0]
    places, dofs = model.jnt_qposadr[joints], model.jnt_dofadr[joints]
    target = model.key_qpos[0, places] + REACH * action
    if model.actuator_biastype.any():
        return target
    return gain * (STIFFNESS * (target - data.qpos[places]) - DAMPING * data.qvel[dofs])


def has_fallen(xp, qpos):
    return in_trunk(xp, qpos, xp.array([0.0, 0.0, 1.0]))[2] < 0.5


class FollowCommands(jaxrl.Task):
    key: jax.Array
    command: jax.Array
    action: jax.Array
    jerk: float = 0.0
    gain: float = 1.0

    def initialize_episode(self, physics, key):
        key, command_key, place_key, model_key = jax.random.split(key, 4)
        friction, mass, gain = jax.random.uniform(model_key, (3,), minval=-1)
        model, gain = physics.model, 1 + 0.15 * gain
        changes = {
            "geom_friction": model.geom_friction.at[:, 0].multiply(1 + 0.4 * friction),
            "body_mass": model.body_mass.at[model.jnt_bodyid[0]].multiply(1 + 0.2 * mass),
        }
        if model.actuator_biastype.any():
            changes["actuator_gainprm"] = gain * model.actuator_gainprm
            changes["actuator_biasprm"] = gain * model.actuator_biasprm
        physics = physics.with_model(**changes).keyframe(0)

        start = jnp.append(jax.random.uniform(place_key, (2,), minval=-5, maxval=5), DROP)
        physics = physics.with_data(qpos=physics.data.qpos.at[:3].add(start))
        command = TOP_SPEEDS * jax.random.uniform(command_key, (3,), minval=-1)
        return self.replace(key=key, command=command, gain=gain), physics

    def before_step(self, action, physics):
        key, draw_key = jax.random.split(self.key)
        chances, command, push = jax.random.uniform(draw_key, (3, 3), minval=-1)
        is_new, is_pushed = jnp.abs(chances[:2]) < PERIOD / np.array(
            [COMMAND_SECONDS, PUSH_SECONDS]
        )
        qvel = physics.data.qvel.at[:2].add(is_pushed * 1.5 * PUSH_SPEED * push[:2])
        task = self.replace(
            key=key,
            command=jnp.where(is_new, TOP_SPEEDS * command, self.command),
            action=action,
            jerk=jnp.mean((action - self.action) ** 2),
        )
        return task, physics.with_data(qvel=qvel)

    def before_substep(self, action, physics):
        return self, physics.set_control(control(physics.model, physics.data, action, self.gain))

    def action_spec(self, physics):
        return specs.BoundedArray((physics.model.nu,), np.float32, -1, 1)

    def get_observation(self, physics):
        return senses(jnp, physics.model, physics.data, self.command, self.action)

    def get_reward(self, physics):
        qpos, qvel = physics.data.qpos, physics.data.qvel
        miss = velocity(jnp, qpos, qvel) - self.command
        error = jnp.sqrt(miss[:2] @ miss[:2] + 1e-4)
        tracking = jnp.exp(-error / 0.4) + 0.4 * jnp.exp(-jnp.abs(miss[2]) / 0.6)
        tilt = 1 - in_trunk(jnp, qpos, jnp.array([0.0, 0.0, 1.0]))[2]
        wobble = 0.2 * qvel[2] ** 2 + 0.005 * qvel[3:5] @ qvel[3:5]
        return 0.4 + tracking - 4 * tilt - wobble - 0.05 * self.jerk

    def get_termination(self, physics):
        return has_fallen(jnp, physics.data.qpos), 0.0


def make_env(scene):
    physics = jaxrl.MujocoPhysics.from_xml_path(scene)
    task = FollowCommands(jax.random.key(0), jnp.zeros(3), jnp.zeros(physics.model.nu))
    return jaxrl.Environment(physics, task, time_limit=20, control_timestep=PERIOD)


def train(env, iterations):
    ppo = jaxrl.agents.PPO(
        num_envs=512,
        num_steps=32,
        num_epochs=3,
        num_minibatches=8,
        gamma=0.97,
        gae_lambda=0.9,
        entropy_cost=0.001,
        hidden_sizes=(128, 64),
    )
    state, began, parts = ppo.init(env, jax.random.key(0)), time.perf_counter(), 20
    for part in range(parts):
        annealed = ppo.replace(learning_rate=2e-3 * (1 - part / parts))
        state, metrics = annealed.train(env, state, num_iterations=max(iterations // parts, 1))
        returns = np.nanmean(metrics["episode_return"])
        print(f"After {time.perf_counter() - began:.0f} s, the return is {returns:.0f}", flush=True)
    return state.policy


def drive(model, session, rng, seconds=20):
    """An episode in C MuJoCo, with pushes: its poses, the errors of velocity, and if it fell."""
    data, action, poses, misses = mujoco.MjData(model), np.zeros(model.nu), [], []
    mujoco.mj_resetDataKeyframe(model, data, 0)
    data.qpos[:3] += [*rng.uniform(-5, 5, 2), DROP]
    for step in range(round(seconds / PERIOD)):
        if step % round(COMMAND_SECONDS / PERIOD) == 0:
            command = TOP_SPEEDS * rng.uniform(-1, 1, 3)
        if step % round(PUSH_SECONDS / PERIOD) == round(PUSH_SECONDS / PERIOD / 2):
            angle = rng.uniform(0, 2 * np.pi)
            data.qvel[:2] += PUSH_SPEED * np.array([np.cos(angle), np.sin(angle)])
        seen = senses(np, model, data, command, action)
        (action,) = session.run(["action"], {"obs": np.float32(seen)[None]})[0]
        for _ in range(round(PERIOD / model.opt.timestep)):
            data.ctrl = control(model, data, action)
            mujoco.mj_step(model, data)
        poses.append(data.qpos.copy())
        misses.append(velocity(np, data.qpos, data.qvel) - command)
        if has_fallen(np, data.qpos):
            break
    return np.array(poses), np.array(misses), has_fallen(np, data.qpos)


def film(physics, poses, path):
    states = jax.vmap(lambda qpos: physics.with_data(qpos=qpos))(poses[::3])
    camera = "track" if "track" in physics.named.model.cam_mode.axes[0] else None
    first, *rest = map(Image.fromarray, jaxrl.render(states, camera=camera))
    first.save(path, append_images=rest, duration=3000 * PERIOD, loop=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    installed = importlib.metadata.distribution("mujoco-mjx").locate_file(BARKOUR)
    parser.add_argument("scene", nargs="?", type=Path, default=installed)
    parser.add_argument("--out", type=Path, default=Path("runs/quadruped"))
    parser.add_argument("--iterations", type=int, default=800)
    parser.add_argument("--episodes", type=int, default=100, help="to test in C MuJoCo")
    options = parser.parse_args()
    options.out.mkdir(parents=True)

    env = make_env(options.scene)
    print(f"Training on the {env.physics.engine} engine.")
    policy = train(env, options.iterations)
    jaxrl.save_policy(options.out / "policy", policy)
    jaxrl.RLPredictor(policy).export_onnx(options.out / "policy.onnx")

    model, rng = mujoco.MjModel.from_xml_path(str(options.scene)), np.random.default_rng(0)
    session = onnxruntime.InferenceSession(options.out / "policy.onnx")
    poses, misses, falls = zip(
        *(drive(model, session, rng) for _ in range(options.episodes)), strict=True
    )
    misses = np.concatenate(misses)
    speed, turning = np.linalg.norm(misses[:, :2], axis=1).mean(), np.abs(misses[:, 2]).mean()
    print(f"In C MuJoCo it stayed up in {100 - 100 * np.mean(falls):.0f} % of episodes.")
    print(f"Its mean error was {speed:.3f} m/s and {turning:.3f} rad/s.")
    film(env.physics, poses[0][:400], options.out / "quadruped.gif")


if __name__ == "__main__":
    main()
