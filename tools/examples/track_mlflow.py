"""Send the metrics to MLflow's local store. See them with `mlflow ui`."""

import mlflow

import pixelpg


def on_update(update):
    known = {name: value for name, value in update.metrics.items() if value is not None}
    mlflow.log_metrics(known, step=update.step)


mlflow.set_tracking_uri("sqlite:///mlflow.db")
with mlflow.start_run():
    run = pixelpg.train("CartPole-v1", steps=20_000, on_update=on_update)
    mlflow.log_artifact(run.path / "policy.safetensors")
