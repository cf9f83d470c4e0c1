from .agent import Agent as Agent
from .agent import load as load
from .errors import InputError as InputError
from .errors import PixelpgError as PixelpgError
from .errors import RunError as RunError
from .evaluation.evaluate import Report as Report
from .evaluation.evaluate import evaluate as evaluate
from .maths.returns import discounted_returns as discounted_returns
from .recording.record import record as record
from .training.api import Run as Run
from .training.api import resume as resume
from .training.api import train as train
from .training.online import OnlineAgent as OnlineAgent

__version__: str
