"""Runs a training script, and logs and exports what it made."""
