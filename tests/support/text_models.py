"""Tiny text models with random weights, and texts that are unlike the check's own."""

import string
import tempfile

import mlflow
import torch
import transformers

import mlflow_export

SMALL = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
SMALL |= {"intermediate_size": 16, "initializer_range": 0.5}
LIMIT = 64
FRESH = [
    "Élan, crème brûlée!",
    "good",
    "Zoë saw a Good film",
    "Καλημέρα 世界 \U0001f469\u200d\U0001f680 film",
    "a [SEP] b",
    "",
]
OVERLONG = " ".join(f"good {letter}ab film" for letter in string.ascii_lowercase)


def tokenizer(**arguments):
    letters = string.ascii_lowercase + "éè"
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good", "film", *letters]
    words += [f"##{letter}" for letter in letters]
    arguments |= {"strip_accents": False, "model_max_length": LIMIT}
    if not transformers.__version__.startswith("4."):
        return transformers.BertTokenizer({word: n for n, word in enumerate(words)}, **arguments)
    with tempfile.NamedTemporaryFile("w", encoding="utf-8") as file:
        print(*words, sep="\n", file=file, flush=True)
        return transformers.BertTokenizerFast(file.name, **arguments)


def bert(kind, **arguments):
    config = kind.config_class(
        vocab_size=len(tokenizer()), max_position_embeddings=LIMIT, **SMALL, **arguments
    )
    torch.manual_seed(0)
    return kind(config).eval()


def log(model, flavor="transformers", **arguments):
    with mlflow.start_run():
        return (
            getattr(mlflow, flavor)
            .log_model(model, name="model", pip_requirements=[], **arguments)
            .model_uri
        )


def exported(uri, to="onnx", **arguments):
    result = mlflow_export.export(uri, to=to, **arguments)
    result.raise_for_status()
    return mlflow.pyfunc.load_model(result[to].model_uri)


def both_pyfuncs(uri, to="onnx", **arguments):
    return mlflow.pyfunc.load_model(uri), exported(uri, to, **arguments)


def fixed(length):
    return dict.fromkeys(("input_ids", "attention_mask", "token_type_ids"), (1, length))


def adapter_of(uri, folder):
    from mlflow_export.jobs.record import SourceJob
    from mlflow_export.routes import flavor_of
    from mlflow_export.workers.record.step import load

    model = mlflow.artifacts.download_artifacts(uri)
    flavor = flavor_of(mlflow.models.Model.load(model).flavors)
    return load(SourceJob(model=model, flavor=flavor, output=folder))


def around_torch(uri, folder):
    """The export's pyfunc with torch in place of a graph, which saves converting one."""
    adapter = adapter_of(uri, folder)
    adapter.calls()
    return lambda data, **params: adapter.around.predict(adapter.predict, data, params)
