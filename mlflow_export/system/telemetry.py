"""The variables that keep the libraries we run from contacting their makers."""

OPT_OUTS = {
    "DO_NOT_TRACK": "true",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "OPENVINO_TELEMETRY_OPTOUT": "1",
    "ORT_DISABLE_TELEMETRY": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "YOLO_AUTOINSTALL": "false",
    "YOLO_OFFLINE": "true",
}
