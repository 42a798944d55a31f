"""Measurements beside dm_control, EnvPool and stock MJX. See docs/performance.md."""
