"""`TextClassifier`: the steps of a run behind the interface of scikit-learn."""
