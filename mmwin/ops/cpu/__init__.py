"""Faster CPU operators for blocks, necks and heads."""
