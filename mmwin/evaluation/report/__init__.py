"""The report of a test run: one builder per task, and the writers."""
