"""The scikit-learn estimators and their model file. Import them from `odin_fast`."""
