"""Send the metrics to Weights & Biases. Without `mode="offline"`, it uploads them."""

import wandb

import pixelpg

with wandb.init(project="pole", mode="offline") as tracked:
    pixelpg.train(
        "CartPole-v1",
        steps=20_000,
        on_update=lambda update: tracked.log(update.metrics, step=update.step),
    )
