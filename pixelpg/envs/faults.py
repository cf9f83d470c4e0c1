"""How a broken environment is reported."""

from collections.abc import Iterator
from contextlib import contextmanager

from pixelpg.errors import InputError, RunError


class Fault(InputError):
    """A value from an environment that can't be used.

    It is bad input where the user passed the value in; `blame` makes it a failure of the run.
    """


@contextmanager
def blame(env: object, step: int) -> Iterator[None]:
    """Name the environment and its step in whatever goes wrong inside."""
    try:
        yield
    except Fault as fault:
        raise RunError(f"environment {env}, step {step}: {fault}") from None
    except RunError:
        raise
    except (Exception, SystemExit) as error:  # an environment's exit() must not pass for success
        raise RunError(
            f"environment {env}, step {step}: it raised {type(error).__name__}: {error}"
        ) from error
