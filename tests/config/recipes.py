from pixelpg.algorithms import DEFAULT_ALGO, find_learner, learner_tables
from pixelpg.config.layers import Recipe, default_layer, merge, validate
from pixelpg.storage.migrations import upgrade_config


def resolve(user, kind):
    user = upgrade_config(user)
    learner = find_learner(user.get("algo", DEFAULT_ALGO).lower())
    tables = learner_tables(learner)
    defaults = default_layer(validate(user, tables), Recipe(kind), learner.defaults)
    return validate(merge({"algo": DEFAULT_ALGO}, defaults, user), tables)
