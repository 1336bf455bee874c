"""The zoo's Keras architectures with guards, masks, whole numbers or a free length."""

import keras
from keras import layers, ops


def log_features():
    """Columns: an income that may be missing, a debt, a count of orders and their total."""
    x = keras.Input((4,))
    income, debt, orders, total = ops.split(x, 4, axis=1)
    income = ops.where(ops.isnan(income), 30.0, income)
    features = [
        ops.log1p(ops.maximum(income, 0.0)),
        ops.log(ops.abs(debt) + 1e-6),
        ops.sqrt(ops.relu(total)),
        ops.divide_no_nan(total, orders),
        ops.minimum(debt / ops.maximum(income, 1.0), 20.0),
        ops.where(orders > 0, ops.log(orders), -1.0),
    ]
    hidden = layers.Dense(6, "elu")(ops.concatenate(features, axis=1))
    return keras.Model(x, layers.Dense(3, "softplus")(hidden))


def calendar():
    """Columns: the days since a payment was due, and the minutes since midnight."""
    x = keras.Input((2,), dtype="int32")
    days, minutes = x[:, 0], x[:, 1]
    weekday = layers.Embedding(7, 3)(days % 7)
    weeks = layers.Embedding(61, 3)(ops.clip(days // 7, -8, 52) + 8)
    hour = layers.Embedding(24, 3)(minutes // 60 % 24)
    late = ops.cast(ops.stack([days > 90, days <= 0, minutes >= 1020], axis=1), "float32")
    return keras.Model(x, layers.Dense(3)(weekday + weeks + hour + late))


def masked_text():
    """Self-attention and a mean over a text of any length, in which 0 is padding."""
    ids = keras.Input((None,), dtype="int64")
    vectors = layers.Embedding(50, 4, mask_zero=True)(ids)
    mixed = layers.Add()([vectors, layers.MultiHeadAttention(1, 4)(vectors, vectors)])
    mixed = layers.LayerNormalization()(mixed)
    pooled = layers.GlobalAveragePooling1D()(mixed, mask=ops.not_equal(ids, 0))
    return keras.Model(ids, layers.Dense(3, "softmax")(pooled))


def tariff():
    """Columns: a parcel's weight, the distance, the temperature and a discount."""
    x = keras.Input((4,))
    weight, distance, temperature, discount = ops.split(x, 4, axis=1)
    features = [
        ops.ceil(weight * 2),
        ops.floor(distance / 100),
        ops.round(temperature),
        ops.cast(ops.cast(ops.clip(temperature / 5, -6, 8), "int32"), "float32"),
        ops.where(weight >= 31.5, 10.0, ops.clip(discount, 0.0, 0.4)),
        ops.cast(ops.less(distance, 2.5), "float32"),
    ]
    return keras.Model(x, layers.Dense(3)(ops.concatenate(features, axis=1)))
