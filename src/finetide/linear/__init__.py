"""Linear models from scikit-learn: on TF-IDF features, and on a frozen encoder's."""
