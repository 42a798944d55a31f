"""Compares policies on logs: reads and checks the inputs, estimates, judges and reports."""
