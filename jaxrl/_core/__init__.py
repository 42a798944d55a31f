"""What every other package builds on. None of it knows of RL or MuJoCo."""
