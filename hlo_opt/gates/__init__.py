"""Limits, forbidden instructions, baselines and golden files, which fail a build."""
