"""Model versions and their records, kept in MLflow."""
