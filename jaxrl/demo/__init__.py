"""The whole loop on cartpole: train, log, estimate, and check the estimates."""
