from pixelpg.algorithms import find_learner
from pixelpg.config import resolving


def resolve(user, kind):
    return resolving.resolve(user, kind, find_learner(resolving.validate(user).algo))
