"""The `tf_frozen` target: a SavedModel without variables, simplified for serving."""
