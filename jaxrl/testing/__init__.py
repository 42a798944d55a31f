"""Checks for your own environments, for use with any test runner or none."""

from jaxrl.testing.environment import check_environment

__all__ = ["check_environment"]
