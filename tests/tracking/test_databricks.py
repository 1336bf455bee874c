"""MLflow's real Databricks and Unity Catalog clients, against the stand-in."""

import uuid
from dataclasses import replace

import mlflow
import pytest
from mlflow.entities import Param
from mlflow.models import infer_signature

import mlflow_export
from mlflow_export import UsageError, export, list_exports, reconcile
from mlflow_export.hooks.plan import survey
from mlflow_export.hooks.rules import read_rules
from mlflow_export.hooks.state import State, parse_state
from mlflow_export.tracking import claims_ledger, registry
from mlflow_export.tracking.addresses import Owner, read_address
from mlflow_export.tracking.claims import ClaimedError, claimed
from mlflow_export.tracking.store import Store
from tests.hooks.support.registry import CHAMPION, EVER, PRODUCTION, as_unknown_flavor, write_rules
from tests.support import tiny
from tests.support.databricks import new_experiment, stand_in

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("inline")]

CATALOG, WORKSPACE, OPEN = "databricks-uc", "databricks", "uc"
SIGNATURE = infer_signature(tiny.ROWS, tiny.answers(tiny.ROWS))


def on(*registries):
    return pytest.mark.parametrize("client", registries, indirect=True)


@pytest.fixture(scope="module")
def server(empty_database, tmp_path_factory):
    with stand_in(tmp_path_factory.mktemp("databricks"), empty_database) as server:
        yield server


@pytest.fixture
def client(request, server):
    with server.using(request.param) as client:
        yield client


@pytest.fixture
def name():
    return f"main.s{uuid.uuid4().hex[:8]}.fraud"


def log(client, folder, seed=0, signature=SIGNATURE, damage=lambda folder: None):
    """A logged model, in a run and an experiment of its own."""
    mlflow.onnx.save_model(
        tiny.network(seed),
        saved := folder / uuid.uuid4().hex,
        signature=signature,
        pip_requirements=[],
        save_as_external_data=False,
    )
    for extra in ("conda.yaml", "python_env.yaml", "requirements.txt"):  # each costs requests
        (saved / extra).unlink()
    damage(saved)
    run = client.create_run(experiment := new_experiment(client))
    model = client.create_logged_model(experiment, "tiny", run.info.run_id)
    client.log_model_artifacts(model.model_id, str(saved))
    return client.finalize_logged_model(model.model_id, "READY")


def register(client, name, model, is_first=True):
    if is_first:
        client.create_registered_model(name)
    return client.create_model_version(
        name, model.model_uri, model.source_run_id, model_id=model.model_id
    )


@on(CATALOG, WORKSPACE)
def test_listings_have_whole_models_and_versions(client, name, tmp_path):
    store, model = Store(), log(client, tmp_path)
    for each in (name, f"{name}2"):
        register(client, each, model)
    client.set_model_version_tag(name, "1", "team", "risk")
    client.set_registered_model_tag(name, "team", "risk")
    for listing in (registry.list_versions, registry.list_models):
        for found in (listing(store, ""), listing(store, name, patterns=[f"{name}*"])):
            tags = {each.name: each.tags for each in found if each.name.startswith(name)}
            assert tags == {name: {"team": "risk"}, f"{name}2": {}}
        assert [each.name for each in listing(store, "", name)] == [name]
        assert not list(listing(store, "", f"{name}3"))


@on(CATALOG)
def test_a_sweep_asks_only_for_the_versions_that_rules_name(client, server, name, tmp_path):
    model = log(client, tmp_path)
    client.create_registered_model(f"{name}_other")
    for number in range(3):
        register(client, name, model, is_first=number == 0)
    client.set_registered_model_alias(name, "champion", "2")

    def sweep(pattern, when):
        rules = read_rules(write_rules(tmp_path, {"model": pattern, "when": when}))
        server.requests()
        numbers = sorted(found.id.number for found in survey(Store(), rules))
        return "".join(numbers), len(server.requests())

    assert sweep(name, CHAMPION) == ("2", 1)
    assert sweep(f"{name[:-1]}?", CHAMPION) == ("2", 2)
    assert sweep(name, {"alias": "unset"}) == ("", 1)
    assert sweep(name, EVER) == ("123", 4)
    assert sweep(name, {"created_since": "2999-01-01"}) == ("", 1)


@on(CATALOG)
def test_a_long_status_keeps_its_stamp_and_a_full_version_its_status(client, name, tmp_path):
    client.create_registered_model(name)
    crowd = {f"team{number}": "x" for number in range(49)}
    made = client.create_model_version(name, log(client, tmp_path).model_uri, tags=crowd)
    which = registry.VersionId.of(made)
    state = State("failed", "why " + "語" * 3000 + " the log", "3f9c0a17d2b4e685", ("91be",), 2, 60)
    registry.write_tags(Store(), which, {"export_status_onnx": str(state)})
    kept = parse_state(client.get_model_version(name, "1").tags["export_status_onnx"])
    assert kept.text.startswith("why 語") and kept.text.endswith("語 the log")
    assert replace(kept, text=state.text) == state

    with pytest.raises(registry.TagRefusedError, match="as many tags as the registry allows"):
        registry.write_tags(Store(), which, {"pointer": "x", "export_status_onnx": "done"})
    assert client.get_model_version(name, "1").tags["export_status_onnx"] == "done"


@on(CATALOG)
def test_our_own_experiment_is_a_path(client):
    run = Store().create_in(None, client.create_run)
    assert client.get_experiment(run.info.experiment_id).name == "/Shared/mlflow-export"
    assert Store().own_experiments() == [run.info.experiment_id]


@pytest.mark.parametrize(
    ("client", "model", "when", "reason"),
    [
        (CATALOG, "a.b.*", PRODUCTION, "Unity Catalog has no stages.\nUse an alias"),
        (CATALOG, "fraud", CHAMPION, "Write CATALOG.SCHEMA.MODEL"),
        (WORKSPACE, "fraud", CHAMPION, "workspace registry has no aliases.\nUse a stage"),
        (OPEN, "a.b.*", CHAMPION, "has no aliases.\nUse .* created_since"),
        (OPEN, "a.b.*", PRODUCTION, "has no stages.\nUse .* created_since"),
    ],
    indirect=["client"],
)
def test_a_rule_that_could_never_apply_is_refused(client, model, when, reason, tmp_path):
    with pytest.raises(UsageError, match=f"(?s)line 4: .*{reason}"):
        reconcile(write_rules(tmp_path, {"model": model, "when": when}))


@pytest.mark.parametrize(
    ("client", "model", "reason"),
    [
        (CATALOG, "{}/Production", "Unity Catalog has no stages"),
        (CATALOG, "fraud/1", "Write CATALOG.SCHEMA.MODEL"),
        (WORKSPACE, "{}@champion", "workspace registry has no aliases"),
        (OPEN, "{}@champion", "open-source Unity Catalog has no aliases"),
    ],
    indirect=["client"],
)
def test_a_uri_that_the_registry_cannot_have_is_refused(client, name, model, reason):
    client.create_registered_model(name)
    with pytest.raises(UsageError, match=reason):
        export(f"models:/{model.format(name)}")


@on(WORKSPACE, OPEN)
def test_a_version_is_exported_from_the_registrys_copy_and_registered(
    client, server, name, tmp_path
):
    model = log(client, tmp_path)
    register(client, name, model)
    server.hide(f"LoggedModels/{model.model_id}")  # its files, and not its record
    entry = export(f"models:/{name}/latest", register="{name}_{label}")["onnx"]
    assert entry.ok and not [warning for warning in entry.warnings if "tag" in warning]
    tiny.assert_answers(f"models:/{name}_onnx/1")
    link = {"mlflow_export_onnx": entry.model_uri} if Store().service.tags else {}
    assert client.get_model_version(name, "1").tags == link
    assert [found.model_uri for found in list_exports(f"models:/{name}/1")] == [entry.model_uri]
    (version,) = read_address(Store(), f"{name}_onnx").versions
    assert (version.entry.source, version.entry.export) == (f"models:/{name}/1", entry.model_uri)
    assert read_address(Store(), name).refusal(Owner.of("a.b.c", "onnx"))

    rule = {"model": f"{name}*", "when": EVER, "register": "{name}_{label}"}
    (result,) = reconcile(write_rules(tmp_path, rule))
    assert result["onnx"].registered_as == entry.registered_as == f"models:/{name}_onnx/1"
    server.hide(model.model_id)  # now its record too
    assert mlflow_export.verify(entry.model_uri, samples=tiny.ROWS).ok


@on(CATALOG)
def test_an_export_without_a_signature_is_given_one_to_be_registered(client, name, tmp_path):
    model = log(client, tmp_path, signature=None)
    assert export(f"runs:/{model.source_run_id}/tiny", register=name)["onnx"].ok
    folder = mlflow.artifacts.download_artifacts(f"models:/{name}/1", dst_path=tmp_path / "copy")
    signature = mlflow.models.Model.load(folder).signature
    assert (signature.inputs, signature.outputs) == (SIGNATURE.inputs, SIGNATURE.outputs)
    tiny.assert_answers(folder)
    assert mlflow_export.verify(folder).ok


@on(CATALOG)
def test_an_address_follows_an_alias_among_versions_whose_sources_are_hidden(
    client, server, name, tmp_path
):
    good, bad = log(client, tmp_path, seed=1), log(client, tmp_path, damage=as_unknown_flavor)
    register(client, name, good)
    register(client, name, bad, is_first=False)
    server.hide(good.model_id, good.source_run_id)
    rule = {"model": f"{name}*", "when": {"alias": "in-use"}, "register": "{name}-{label}"}
    rules, notice = write_rules(tmp_path, rule), "export_behind_onnx_in__use"

    def promote(number):
        client.set_registered_model_alias(name, "in-use", number)
        (result,) = reconcile(rules)
        assert client.get_registered_model(f"{name}-onnx").aliases == {"in-use": "1"}
        return result["onnx"], client.get_model_version(name, number).tags

    entry, tags = promote("1")
    assert tags["mlflow_export_onnx"] == entry.model_uri
    tiny.assert_answers(f"models:/{name}-onnx@in-use", 1)
    refusal, tags = promote("2")
    assert refusal.status == "unsupported" and "stays on version 1" in tags[notice]
    assert promote("1")[0].model_uri == entry.model_uri
    assert notice not in client.get_model_version(name, "2").tags
    assert notice not in client.get_registered_model(f"{name}-onnx").tags

    server.requests()
    reconcile(rules)  # the models; the source's version; the address, and its version
    assert sum("unity-catalog" in path for path in server.requests()) == 4
    server.hide()  # one who may read the source finds the same export
    assert [found.model_uri for found in list_exports(f"models:/{name}/1")] == [entry.model_uri]
    (item,) = mlflow_export.prune(name, older_than=0).items
    assert (item.uri, item.action) == (entry.model_uri, "keep")


@on(CATALOG)
def test_claims_go_on_in_a_new_ledger_when_a_run_is_full(client):
    with claimed(Store(), "m-full", lambda: None) as held:
        (page,) = claims_ledger.pages_for(Store(), held.subject).runs
        fill = [Param(f"other_{n}", "") for n in range(1600 - len(page.data.params))]
        client.log_batch(page.info.run_id, params=fill)
    with claimed(Store(), "m-full", lambda: None):
        assert len(claims_ledger.pages_for(Store(), held.subject).runs) == 2
        with pytest.raises(ClaimedError), claimed(Store(), "m-full", lambda: None):
            pass


@on(CATALOG)
def test_a_captured_model_is_registered_and_linked(client, name, tmp_path):
    (script := tmp_path / "train.py").write_text(
        "from sklearn.linear_model import Ridge\n"
        "model = Ridge().fit([[0.0, 1.0], [1.0, 0.5], [2.0, 2.0]], [1.0, 2.0, 4.0])\n"
    )
    with pytest.raises(UsageError, match=r"CATALOG\.SCHEMA\.MODEL"):
        mlflow_export.capture(script, register="fraud")
    uri = mlflow_export.capture(script, register=name).models["model"]["onnx"].model_uri
    assert client.get_model_version(name, "1").tags == {"mlflow_export_onnx": uri}
    (audited,) = mlflow_export.audit(name)
    assert [found.model_uri for found in audited.versions[0].exports] == [uri]
