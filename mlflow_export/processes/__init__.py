"""Runs a step in a process of its own, within limits of time and memory."""

from mlflow_export.processes.process import Crew, Worker, WorkerOptions

__all__ = ["Crew", "Worker", "WorkerOptions"]
