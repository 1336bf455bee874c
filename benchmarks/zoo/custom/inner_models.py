"""Custom pyfuncs around boosters, networks, and other MLflow models."""

import joblib
import lightgbm as lgb
import mlflow
import numpy as np
import pandas as pd
import xgboost as xgb
from mlflow.pyfunc import PythonModel
from sklearn.cluster import KMeans
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

from benchmarks.zoo.custom.columns import lightgbm, logistic
from benchmarks.zoo.custom.data import COMPLETE, NUMBERS, training
from benchmarks.zoo.custom.members import member, pyfunc


class TwoBoosters(PythonModel):
    def load_context(self, context):
        self.xgb = xgb.Booster()
        self.xgb.load_model(context.artifacts["xgboost"])
        self.lgb = lgb.Booster(model_file=context.artifacts["lightgbm"])

    def predict(self, context, model_input, params=None):
        weight = params["weight"] if params else 0.5
        first = self.xgb.predict(xgb.DMatrix(model_input[self.xgb.feature_names]))
        second = self.lgb.predict(model_input[self.lgb.feature_name()])
        return weight * first + (1 - weight) * second


@member("pyfunc, two boosters from their own files")
def two_boosters():
    rows, y = training(NUMBERS)
    first = xgb.train({"objective": "binary:logistic", "nthread": 1}, xgb.DMatrix(rows, y), 10)
    second = lightgbm().fit(rows, y).booster_
    artifacts = {"xgboost.json": first.save_model, "lightgbm.txt": second.save_model}
    return pyfunc(TwoBoosters(), NUMBERS, artifacts, [{"weight": 0.6}, {"weight": 0.1}])


class FoldStack(PythonModel):
    def __init__(self, folds, clusters, meta):
        self.folds, self.clusters, self.meta = folds, clusters, meta

    def level_one(self, X):
        mean = np.zeros(len(X))
        for model in self.folds:
            mean += model.predict_proba(X)[:, 1] / len(self.folds)
        stacked = np.zeros((X.shape[0], 4))
        stacked[:, 0] = mean
        stacked[:, 1:] = np.eye(3)[self.clusters.predict(X[COMPLETE])]
        return stacked

    def predict(self, context, model_input):
        return self.meta.predict_proba(self.level_one(model_input))


@member("pyfunc, folds, clusters and a second level")
def fold_stack():
    rows, y = training(NUMBERS)
    settings = {"n_estimators": 8, "max_depth": 3, "n_jobs": 1}
    folds = [xgb.XGBClassifier(**settings).fit(rows[i::3], y[i::3]) for i in range(3)]
    clusters = make_pipeline(StandardScaler(), KMeans(3, random_state=0)).fit(rows[COMPLETE])
    model = FoldStack(folds, clusters, LogisticRegression())
    model.meta.fit(model.level_one(rows), y)
    return pyfunc(model, NUMBERS)


class Interval(PythonModel):
    def __init__(self, forest):
        self.forest = forest

    def predict(self, context, model_input):
        each = np.stack([tree.predict(model_input.values) for tree in self.forest.estimators_])
        mean, spread = each.mean(axis=0), each.std(axis=0)
        bounds = np.column_stack([mean, mean - 1.96 * spread, mean + 1.96 * spread])
        return pd.DataFrame(bounds, columns=["estimate", "lower", "upper"]).clip(lower=0)


@member("pyfunc, an interval from a forest's trees")
def interval():
    forest = RandomForestRegressor(8, max_depth=5, random_state=0)
    return pyfunc(Interval(forest.fit(*training(COMPLETE, "spend"))), COMPLETE)


class ExpectedLoss(PythonModel):
    def load_context(self, context):
        self.churn = mlflow.sklearn.load_model(context.artifacts["churn"])
        self.spend = mlflow.pyfunc.load_model(context.artifacts["spend"])

    def predict(self, context, model_input, params=None):
        result = model_input.copy()
        result["p_churn"] = self.churn.predict_proba(model_input[NUMBERS])[:, 1]
        result["spend"] = self.spend.predict(model_input[COMPLETE])
        result["loss"] = np.where(result.p_churn < 0.2, 0.0, result.p_churn * result.spend)
        return result


@member("pyfunc, two MLflow models inside")
def expected_loss():
    def saver(model, columns, target):
        rows, y = training(columns, target)
        settings = {"serialization_format": "cloudpickle", "pip_requirements": []}
        model.fit(rows, y)
        return lambda path: mlflow.sklearn.save_model(model, path, input_example=rows, **settings)

    artifacts = {
        "churn": saver(logistic(), NUMBERS, "churn"),
        "spend": saver(Ridge(), COMPLETE, "spend"),
    }
    return pyfunc(ExpectedLoss(), NUMBERS, artifacts)


def fit_torch(network, loss):
    import torch

    optimizer = torch.optim.Adam(network.parameters(), 0.03)
    for _ in range(30):
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()


@member("pyfunc, a scaler and a torch state dict")
def torch_state_dict():
    import torch
    from torch import nn

    def network():
        return nn.Sequential(nn.Linear(4, 16), nn.ReLU(), nn.Dropout(0.2), nn.Linear(16, 3))

    class TorchTiers(PythonModel):
        CLASSES = np.array(["bronze", "gold", "silver"])

        def load_context(self, context):
            self.device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
            self.scaler = joblib.load(context.artifacts["scaler"])
            self.net = network().to(self.device)
            self.net.load_state_dict(torch.load(context.artifacts["weights"]))

        def predict(self, context, model_input):
            x = torch.tensor(self.scaler.transform(model_input), dtype=torch.float32)
            self.net.eval()
            with torch.no_grad():
                shares = torch.softmax(self.net(x.to(self.device)), dim=1).cpu().numpy()
            return pd.DataFrame({"tier": self.CLASSES[shares.argmax(1)], "p": shares.max(1)})

    torch.manual_seed(0)
    rows, y = training(COMPLETE, "tier")
    scaler, net = StandardScaler().fit(rows), network()
    x = torch.tensor(scaler.transform(rows), dtype=torch.float32)
    labels = torch.tensor(np.unique(y, return_inverse=True)[1])
    fit_torch(net, lambda: nn.functional.cross_entropy(net(x), labels))
    artifacts = {"scaler.joblib": scaler, "weights.pt": lambda p: torch.save(net.state_dict(), p)}
    return pyfunc(TorchTiers(), COMPLETE, artifacts)


@member("pyfunc, torch with an embedding of categories")
def torch_embedding():
    import torch
    from torch import nn

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.plans, self.head = nn.Embedding(5, 3), nn.Linear(7, 1)

        def forward(self, plan, numbers):
            return self.head(torch.cat([self.plans(plan), numbers.tanh()], dim=1))

    class Embedded(PythonModel):
        def __init__(self, net, rows):
            self.net, self.mean, self.std = net, rows[COMPLETE].mean(), rows[COMPLETE].std()
            self.vocabulary = {p: i + 1 for i, p in enumerate(rows["plan"].dropna().unique())}

        def logits(self, df):
            plan = torch.LongTensor(df["plan"].map(self.vocabulary).fillna(0).astype(int).tolist())
            numbers = ((df[COMPLETE] - self.mean) / self.std).to_numpy(np.float32, copy=True)
            return self.net(plan, torch.from_numpy(numbers)).squeeze(-1)

        def predict(self, context, model_input, params=None):
            return self.logits(model_input).sigmoid().detach().numpy()

    torch.manual_seed(0)
    rows, y = training(["plan", *COMPLETE])
    model, labels = Embedded(Net(), rows), torch.tensor(y.values, dtype=torch.float32)
    fit_torch(model.net, lambda: nn.BCEWithLogitsLoss()(model.logits(rows), labels))
    return pyfunc(model, list(rows))


class Reconstruction(PythonModel):
    def load_context(self, context):
        import keras

        self.autoencoder = keras.models.load_model(context.artifacts["autoencoder"])
        self.scaler = joblib.load(context.artifacts["scaler"])

    def predict(self, context, model_input):
        scaled = self.scaler.transform(model_input.fillna(0))
        error = np.mean(np.square(scaled - self.autoencoder.predict(scaled, verbose=0)), axis=1)
        return pd.DataFrame({"error": error, "is_anomaly": error > 0.1})


@member("pyfunc, a Keras autoencoder's error")
def keras_autoencoder():
    import keras

    keras.utils.set_random_seed(0)
    scaler = MinMaxScaler()
    x = scaler.fit_transform(training(NUMBERS)[0].fillna(0))
    layers = [keras.layers.Dense(3, "relu"), keras.layers.Dense(6, "sigmoid")]
    network = keras.Sequential([keras.Input((6,)), *layers])
    network.compile("adam", "mse")
    network.fit(x, x, epochs=2, verbose=0)
    artifacts = {"autoencoder.keras": network.save, "scaler.joblib": scaler}
    return pyfunc(Reconstruction(), NUMBERS, artifacts)


class CatBoostChurn(PythonModel):
    WORDS = ["plan", "region"]

    def load_context(self, context):
        from catboost import CatBoostClassifier

        self.model = CatBoostClassifier().load_model(context.artifacts["model"])

    def predict(self, context, model_input):
        X = model_input.copy()
        X[self.WORDS] = X[self.WORDS].fillna("missing").astype(str)
        return ["leaves" if p > 0.45 else "stays" for p in self.model.predict_proba(X)[:, 1]]


@member("pyfunc, CatBoost with categories")
def catboost_inside():
    from catboost import CatBoostClassifier

    rows, y = training([*CatBoostChurn.WORDS, *NUMBERS])
    model = CatBoostClassifier(20, depth=4, verbose=0, thread_count=1, allow_writing_files=False)
    model.fit(rows.fillna({"plan": "missing"}), y, cat_features=CatBoostChurn.WORDS)
    return pyfunc(CatBoostChurn(), list(rows), {"model.cbm": model.save_model})
