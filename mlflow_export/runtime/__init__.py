"""Runs an export. These modules are copied into each export, so they import only each other."""
