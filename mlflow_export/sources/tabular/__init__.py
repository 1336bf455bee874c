"""scikit-learn, XGBoost and LightGBM."""
