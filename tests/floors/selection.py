"""The pytest plugin that chooses the tests of `make test-floors`. Paths start at `tests/`."""

import contextlib

import pytest

# Each kind of source, and each target. For these, the fixture `inline` leaves the workers real.
ROUTES = """
targets/tvm/test_pipeline.py::test_a_model_is_exported_verified_and_served_by_real_workers
sources/custom/test_adapter.py::test_a_pyfunc_answers_alike_on_every_target_and_follows_its_params
sources/transformers/test_adapter.py::test_a_text_classifier_takes_text_and_its_graph_takes_token_ids
sources/tensorflow/test_tensorflow_adapter.py::test_lookups_multi_hot_encodings_and_argmax_become_plain_operators
sources/tflite/test_tflite_source.py::test_one_of_several_signatures_is_chosen_and_bound_by_name
targets/tflite/test_tflite_target.py::test_the_command_prints_the_frozen_figures_and_the_exports_load_alone
capturing/test_frameworks.py::test_a_main_functions_pipelines_and_boosters_are_exported
capturing/test_frameworks.py::test_torch_modules_take_what_they_were_fed
""".split()  # noqa: SIM905

# Where old releases differ: private names, operators on special values, readers, the registry.
DETAILS = """
floors
tracking/test_private.py
sources/custom/test_private.py
sources/tensorflow/test_private_names.py
sources/torch/test_private.py
sources/torch/test_conversion.py::test_a_recurrent_network_takes_any_batch_and_length[LSTM]
sources/torch/test_formulas.py::test_special_values_get_torchs_answers[onnx]
sources/torch/test_conversion.py::test_attention_takes_any_batch_and_length_and_answers_padding_as_the_source[pickle]
sources/transformers/test_sentences.py::test_a_cross_encoder_scores_pairs_as_its_predict_does
sources/tabular/rules/test_catboost.py
sources/tabular/rules/test_known_faults.py::test_a_scaler_fitted_on_float64_rounds_float32_rows_alike
tracing/test_dates.py::test_comparisons
tracing/test_dates.py::test_durations
tracing/test_frames.py
tracing/test_strings.py::test_a_number_past_the_largest_float_is_read_as_this_pandas_reads_it
targets/edges/test_operators.py
targets/onnx/test_convert.py
targets/openvino/test_repairs.py
targets/openvino/test_convert.py::test_a_refusal_names_the_operator_and_spares_the_other_target
targets/tflite/test_tflite_target.py::test_int8_is_calibrated_without_the_rows_that_judge_it
precision/test_search.py::test_a_variant_is_smaller_and_gives_the_same_labels
workers/loose/test_files.py::test_every_way_to_pickle_loads_and_keeps_its_version
system/test_textfile.py
stored/test_format_1.py
hooks/test_plugin.py
hooks/test_receiver.py
hooks/test_servers.py::test_a_registered_webhook_shows_the_watcher_an_alias[sqlite]
pipeline/test_register.py
""".split()  # noqa: SIM905


def pytest_configure(config):
    if config.args_source != pytest.Config.ArgsSource.ARGS:
        config.args = [f"tests/{name}" for name in (*ROUTES, *DETAILS)]


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """transformers 4 needs this beside Keras 3. Workers must manage without it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("USE_TF", "0")
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    with pytest.MonkeyPatch.context() as patch:
        if item.nodeid.removeprefix("tests/") in ROUTES:
            patch.setattr("tests.support.inline.inline_workers", contextlib.nullcontext)
            # Models pickle the tests' classes, and an old package installs a `tests` of its own.
            patch.setenv("PYTHONPATH", str(item.config.rootpath))
        return (yield)
