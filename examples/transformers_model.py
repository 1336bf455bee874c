"""Log a pretrained reranker from Hugging Face (90 MB), export it to ONNX, and rank passages."""

import mlflow
import numpy as np
import pandas as pd
from transformers import pipeline

import mlflow_export

reranker = pipeline("text-classification", model="cross-encoder/ms-marco-MiniLM-L6-v2")
pairs = pd.DataFrame(
    {
        "text": "How long should I boil an egg?",
        "text_pair": [
            "The night train to Vienna leaves at ten.",
            "An egg is soft after six minutes in boiling water, and hard after ten.",
            "Most hens lay fewer eggs in winter.",
        ],
    }
)

with mlflow.start_run():
    logged = mlflow.transformers.log_model(
        reranker,
        name="reranker",
        signature=mlflow.models.infer_signature(pairs),
        pip_requirements=["transformers", "torch"],
    )

result = mlflow_export.export(logged.model_uri, to="onnx", samples=pairs)
result.raise_for_status()

# The export carries its tokenizer, so it takes text, and it does not need torch.
scores = mlflow.pyfunc.load_model(result["onnx"].model_uri).predict(pairs)["score"]
print("Best passage:", pairs["text_pair"][scores.idxmax()])
same = np.isclose(scores, [top["score"] for top in reranker(pairs.to_dict("records"))], rtol=1e-3)
print(f"The export gives the source's answer for {same.sum()} of {len(same)} rows")
