"""The retraining policy: drift tests, the promotion gate, the shadow comparison and replay."""
