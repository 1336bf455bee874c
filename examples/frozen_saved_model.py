"""Freeze one signature of a SavedModel that MLflow has never seen."""

import tensorflow as tf

import mlflow_export


class Scorer(tf.Module):
    def __init__(self):
        self.weights = tf.Variable(tf.random.normal([8, 3], seed=0))
        self.mean, self.variance = tf.Variable(tf.ones(3)), tf.Variable(tf.fill([3], 4.0))

    @tf.function(input_signature=[tf.TensorSpec([None, 8], name="features")])
    def score(self, features):
        logits = features @ self.weights
        logits = tf.nn.batch_normalization(logits, self.mean, self.variance, None, None, 1e-3)
        return {"probabilities": tf.nn.softmax(logits)}


scorer = Scorer()
tf.saved_model.save(scorer, "scorer", signatures={"score": scorer.score})

result = mlflow_export.export(
    "scorer", to="tf_frozen", options={"source": {"signature_key": "score"}}, output_dir="exports"
)
result.raise_for_status()
print(*result["tf_frozen"].notes)

frozen = tf.saved_model.load("exports/tf_frozen/saved_model")
print(frozen.signatures["serving_default"](features=tf.ones([1, 8])))
