from pixelpg.algorithms import find_learner
from pixelpg.config import resolving


def resolve(user, kind):
    learner = find_learner(resolving.validate(user).algo)
    return resolving.resolve(user, resolving.Recipe(kind), learner)
