"""Code that no graph can stand for is refused, at the user's own lines."""

import linecache

import pytest
import scipy.special
from mlflow.models import Model

from mlflow_export import routes
from mlflow_export.jobs.source_options import SourceOptions
from mlflow_export.samples.specs import specs_from_schema
from mlflow_export.system import dotted
from mlflow_export.tracing.blockers import Refusal
from mlflow_export.tracing.following.purity import name_of
from tests.support.untraceable import CASES

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", CASES)
def test_each_blocker_is_named_by_its_line(name, tmp_path):
    CASES[name].save(folder := tmp_path / "model")
    logged = Model.load(folder)
    kind = dotted.load(routes.source_route(routes.flavor_of(logged.flavors)).adapter)
    adapter = kind(folder, logged, SourceOptions())
    with pytest.raises(Refusal) as refused:
        adapter.inputs = adapter.bind(specs_from_schema(logged.get_input_schema()))
        adapter.hints()
    blamed = {linecache.getline(own.file, own.line).strip() for own in refused.value.blockers}
    assert blamed >= set(CASES[name].blamed), str(refused.value)


def test_a_refused_ufunc_is_called_by_its_own_name():
    assert name_of(scipy.special.jv).rpartition(".")[2] == "jv"
