"""Models of MLflow's `tensorflow` and `keras` flavors, and bare SavedModels."""

import os

# Both are read on import. A Keras file loads on any back end, and only this one can be converted;
# with a GPU in sight, recurrent layers are traced as cuDNN operators, which nothing else has.
os.environ["KERAS_BACKEND"] = "tensorflow"
os.environ["CUDA_VISIBLE_DEVICES"] = ""

from mlflow_export.sources.tensorflow.adapter import TensorFlowAdapter

__all__ = ["TensorFlowAdapter"]
