"""Requests, refusals, and the rules that more than one of the services has."""

from flask import request
from mlflow.exceptions import MlflowException
from mlflow.protos.databricks_pb2 import ErrorCode


def given():
    return request.args.to_dict() | (request.get_json(silent=True) or {})


def require(condition, message, code="INVALID_PARAMETER_VALUE"):
    if not condition:
        raise MlflowException(message, ErrorCode.Value(code))


def three_parts(name):
    parts = name.split(".")
    is_valid = len(parts) == 3 and all(parts) and not set(name) & set(" /")
    require(is_valid, "Bad model name: please specify all three levels of the model.")
    return name


def page(items, field):
    """A page is as long as the client asks, but at most 1,000."""
    start = int(given().get("page_token") or 0)
    end = start + min(int(given().get("max_results", 100)), 1000)
    return {field: items[start:end]} | ({"next_page_token": str(end)} if items[end:] else {})
