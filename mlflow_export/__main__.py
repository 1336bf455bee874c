from mlflow_export.cli import main

main()
