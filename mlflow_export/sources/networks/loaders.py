"""torch's `DataLoader`, and lists that hold a tensor for each row."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from mlflow_export.sources.networks.steps import Framework, mapped
from mlflow_export.sources.networks.tensors import Tensor, tensor_of
from mlflow_export.tracing.blockers import Blocked, OtherRows
from mlflow_export.tracing.following.batch_values import Count, row_position
from mlflow_export.tracing.following.calls import call
from mlflow_export.tracing.following.hooks import item
from mlflow_export.tracing.following.loops import applied
from mlflow_export.tracing.following.values import Accessor, RowList, Rows, Traced
from mlflow_export.tracing.library.broadcasting import as_array
from mlflow_export.tracing.library.chunks import CHUNK, in_chunks
from mlflow_export.tracing.symbols.expressions import TRUE

_HARMLESS = {"num_workers", "pin_memory", "persistent_workers", "prefetch_factor"}


class TensorDataset(Accessor):
    def parts(self) -> Any:
        return ()


def stacked(framework: Framework, items: RowList) -> Tensor:
    own = items.item.array() if isinstance(items.item, Tensor) else items.item
    return tensor_of(framework, as_array(replace(items, item=own)))


def chunk_of(tensor: Tensor) -> Tensor:
    if tensor.rows.mask is not TRUE or tensor.step.by_row or tensor.step.axis_of_rows() != 0:
        raise Blocked("Only some of the rows are taken in chunks", "Call the model once on them.")
    return replace(tensor, rows=Rows(CHUNK))


def data_loader(
    framework: Framework, dataset: Any, batch_size: Any = 1, shuffle: Any = False, **settings: Any
) -> RowList:
    if shuffle:
        raise Blocked("A DataLoader that shuffles depends on chance", "Pass shuffle=False.")
    if others := [name for name, own in settings.items() if own and name not in _HARMLESS]:
        raise Blocked(f"A DataLoader cannot be followed with {others[0]}", "Leave it out.")
    if batch_size is None:
        raise Blocked("A DataLoader has no batch_size", "Give it one.")
    if isinstance(dataset, TensorDataset):
        return in_chunks([chunk_of(tensor) for tensor in dataset.subject])
    if isinstance(dataset, Tensor):
        return in_chunks(chunk_of(dataset))
    count = call(len, dataset) if isinstance(dataset, Traced) else call(dataset.__len__)
    if not isinstance(count, Count) or not count.rows:
        raise OtherRows("A data set whose length is not the number of rows")
    row = applied(dataset, lambda: item(dataset, row_position(count.rows)), count.rows)

    def collated(value: Any) -> Any:
        own = framework.array(value) if framework.is_tensor(value) else value
        return chunk_of(stacked(framework, RowList(own, count.rows)))

    found = mapped(collated, row)
    return in_chunks(list(found) if isinstance(found, tuple) else found)
