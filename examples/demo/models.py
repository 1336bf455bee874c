"""The demo's three models, registered with the alias `champion`. A second run keeps them."""

import sys
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
from mlflow.models import infer_signature

sys.path.insert(0, str(Path(__file__).parents[1]))


def log_resnet18():
    import resnet18

    return mlflow.pytorch.log_model(
        resnet18.pretrained(),
        name="resnet18",
        # Two rows, because MLflow's default format fixes the batch at 1 with one.
        input_example=np.random.default_rng(0).standard_normal((2, 3, 224, 224), np.float32),
        metadata={"normalization": resnet18.NORMALIZATION},
        pip_requirements=["torch"],
    )


def log_digits():
    import keras
    from sklearn.datasets import load_digits

    digits = load_digits()
    images = (digits.images[..., np.newaxis] / 16).astype(np.float32)
    keras.utils.set_random_seed(0)
    model = keras.Sequential(
        [
            keras.Input((8, 8, 1)),
            keras.layers.Conv2D(16, 3, padding="same", activation="relu"),
            keras.layers.DepthwiseConv2D(3, strides=2, activation="relu"),
            keras.layers.Flatten(),
            keras.layers.Dense(10, activation="softmax"),
        ]
    )
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(images, digits.target, epochs=10, verbose=0)
    return mlflow.tensorflow.log_model(
        model,
        name="digits",
        signature=infer_signature(images, model.predict(images, verbose=0)),
        input_example=images[:8],
        pip_requirements=["tensorflow"],
    )


def log_churn():
    from sklearn.compose import make_column_transformer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    rng = np.random.default_rng(0)
    customers = pd.DataFrame(
        {
            "plan": rng.choice(["basic", "plus", "family"], 500),
            "monthly fee": rng.uniform(5, 80, 500).round(2),
            "months": rng.integers(1, 72, 500),
        }
    )
    risk = customers["monthly fee"] / 40 - customers["months"] / 24 + (customers["plan"] == "basic")
    model = make_pipeline(
        make_column_transformer(
            (OneHotEncoder(handle_unknown="ignore"), ["plan"]),
            (StandardScaler(), ["monthly fee", "months"]),
        ),
        LogisticRegression(),
    ).fit(customers, np.where(risk + rng.normal(0, 0.5, 500) > 0, "leaves", "stays"))
    return mlflow.sklearn.log_model(
        model, name="churn", input_example=customers[:8], pip_requirements=["scikit-learn"]
    )


if __name__ == "__main__":
    mlflow.set_experiment("demo")
    client = mlflow.MlflowClient()
    ready = {model.name for model in client.search_registered_models() if model.aliases}
    for name, log in {"resnet18": log_resnet18, "digits": log_digits, "churn": log_churn}.items():
        if name not in ready:
            with mlflow.start_run(run_name=f"train-{name}"):
                version = mlflow.register_model(log().model_uri, name)
            client.set_registered_model_alias(name, "champion", version.version)
