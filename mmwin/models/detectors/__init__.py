"""The R-CNN detectors, and their inference."""
