"""The scikit-learn estimators. Import them from `odin_fast`."""
