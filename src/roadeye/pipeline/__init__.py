"""The MLflow loader. Registered models store its module path, so it must not move."""
