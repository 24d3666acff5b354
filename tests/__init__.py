"""A regular package, or the stray `tests` that model-index installs would hide it."""
