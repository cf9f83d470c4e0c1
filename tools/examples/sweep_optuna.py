"""Search for a learning rate with Optuna, which prunes the trials that fall behind."""

import optuna

import pixelpg


def objective(trial):
    def on_update(update):
        trial.report(update.metrics["score"] or 0, update.step)
        if trial.should_prune():
            raise optuna.TrialPruned  # the run is saved, and then this comes out of `train`

    config = {"optim.lr": trial.suggest_float("lr", 1e-5, 1e-2, log=True)}
    run = pixelpg.train("CartPole-v1", config=config, steps=10_000, on_update=on_update)
    return run.score


study = optuna.create_study(
    direction="maximize",
    sampler=optuna.samplers.TPESampler(seed=0),
    pruner=optuna.pruners.MedianPruner(n_startup_trials=2, n_warmup_steps=4000),
)
study.optimize(objective, n_trials=8)
print(study.best_params, study.best_value)
