"""MLflow runs and model resolution."""
