"""scikit-learn, XGBoost, LightGBM and CatBoost."""
