"""Keeps a registry's exports in step with a rules file.

MLflow imports `plugin` in every process that opens a registry, so this file imports nothing.
"""
