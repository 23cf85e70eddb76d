"""The science: functions and estimators, with no Prefect, DVC or web imports."""
