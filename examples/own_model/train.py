"""Trains a crane, described in crane.xml, to hold its swinging load over a mark on the ground."""

from pathlib import Path

import jax
import jax.numpy as jnp

import jaxrl


class Deliver(jaxrl.Task):
    reach: float = 1.0  # the mark is up to this many metres from the middle

    def initialize_episode(self, physics, key):
        x = jax.random.uniform(key, minval=-self.reach, maxval=self.reach)
        site_pos = physics.named.model.site_pos.at["mark", "x"].set(x)
        return self, physics.with_model(site_pos=site_pos)

    def action_spec(self, physics):
        return physics.action_spec()

    def before_step(self, action, physics):
        return self, physics.set_control(action)

    def get_observation(self, physics):
        data = physics.data
        return {"position": data.qpos, "velocity": data.qvel, "miss": self.miss(physics)}

    def get_reward(self, physics):
        return jnp.exp(-4 * jnp.abs(self.miss(physics)))

    def miss(self, physics):
        data = physics.named.data
        return data.geom_xpos["weight", "x"] - data.site_xpos["mark", "x"]


def make_env():
    physics = jaxrl.MujocoPhysics.from_xml_path(Path(__file__).with_name("crane.xml"))
    return jaxrl.Environment(physics, Deliver(), time_limit=5, control_timestep=0.05)


def main():
    env = make_env()
    ppo = jaxrl.agents.PPO(num_envs=128, num_steps=100, gamma=0.95, gae_lambda=0.9)
    state, metrics = ppo.train(env, ppo.init(env, jax.random.key(0)), num_iterations=20)
    first, *_, last = metrics["episode_return"]
    print(f"On the {env.physics.engine} engine, the return rose from {first:.0f} to {last:.0f}.")
    return state.policy


if __name__ == "__main__":
    main()
