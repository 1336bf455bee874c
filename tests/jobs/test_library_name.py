import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from mlflow_export.jobs.library_name import check_name, default_name
from mlflow_export.jobs.target_options import AndroidOptions


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("ResNet-18", "resnet_18"),
        ("main.ml.Crème brûlée", "main_ml_creme_brulee"),
        ("3d pose", "model_3d_pose"),
        ("../..", "model"),
        ("m", "m_model"),
        ("class", "class_model"),
        ("pthread", "pthread_model"),
        ("features", "features_model"),
    ],
)
def test_default_name_resembles_the_source(source, name):
    assert default_name(source) == name


@settings(derandomize=True)
@given(st.text(max_size=200))
def test_any_text_gives_a_usable_name(text):
    name = default_name(text)
    assert check_name(name) == name
    assert name.isascii() and name.isidentifier()


@pytest.mark.parametrize("pair", [("猫", "犬"), ("x" * 70 + "a", "x" * 70 + "b")])
def test_names_stay_apart_when_their_difference_cannot_be_spelt(pair):
    assert default_name(pair[0]) != default_name(pair[1])


@pytest.mark.parametrize("name", ["a-b", "1a", "_a", "a\n", "é", "", "c", "log", "new", "a" * 65])
def test_a_name_that_would_not_work_is_refused(name):
    with pytest.raises(ValidationError, match="such as"):
        AndroidOptions(name=name)


def test_abis_are_a_set():
    assert AndroidOptions(abis="x86_64, arm64-v8a,x86_64").abis == ("arm64-v8a", "x86_64")


@pytest.mark.parametrize("abis", ["", "mips"])
def test_a_wrong_abi_is_answered_with_the_right_ones(abis):
    with pytest.raises(ValidationError, match="armeabi-v7a"):
        AndroidOptions(abis=abis)
