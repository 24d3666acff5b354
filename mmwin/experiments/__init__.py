"""The tables of a paper: the cost and speed of configs, and the metrics of training runs."""
