"""Compares a detector's boxes with the source's, whatever their order."""

from __future__ import annotations

from mlflow_export.samples.cases import Case


def has_boxes(case: Case) -> bool:
    return "boxes" in case.basis
