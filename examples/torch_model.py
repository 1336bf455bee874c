"""Train a small torch classifier, log it, export it to ONNX and OpenVINO, and use an export."""

import mlflow
import torch
from torch import nn

import mlflow_export

torch.manual_seed(0)
points = torch.randn(512, 2)
inside = (points.norm(dim=1) < 1).long()

model = nn.Sequential(nn.Linear(2, 32), nn.ReLU(), nn.Linear(32, 2))
optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
for _ in range(200):
    optimizer.zero_grad()
    nn.functional.cross_entropy(model(points), inside).backward()
    optimizer.step()

with mlflow.start_run():
    # An example of two rows or more keeps the saved program's batch dynamic.
    logged = mlflow.pytorch.log_model(
        model.eval(), name="circle", input_example=points[:4].numpy(), pip_requirements=["torch"]
    )

result = mlflow_export.export(logged.model_uri, to=["onnx", "openvino"], labels=["out", "in"])
result.raise_for_status()

exported = mlflow.pyfunc.load_model(result["openvino"].model_uri)
accuracy = (exported.predict(points.numpy()).argmax(1) == inside.numpy()).mean()
print(f"{result['openvino'].model_uri}: accuracy {accuracy:.1%}")
