"""Metrics, and the report of a test run."""
