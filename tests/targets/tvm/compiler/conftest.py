import pytest

pytest.register_assert_rewrite("tests.targets.tvm.compiler.nets")
