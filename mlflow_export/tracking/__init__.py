"""The only code that calls MLflow's stores: resolve a source, look up exports, publish."""
