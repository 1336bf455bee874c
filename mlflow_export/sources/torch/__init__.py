"""Models of MLflow's `pytorch` flavor: saved programs (pt2), pickled modules and TorchScript."""

from mlflow_export.sources.torch.adapter import TorchAdapter

__all__ = ["TorchAdapter"]
