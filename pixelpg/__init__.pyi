from .agent import Agent as Agent
from .agent import load as load
from .errors import InputError as InputError
from .errors import PixelpgError as PixelpgError
from .errors import RunError as RunError
from .evaluation.compare import compare as compare
from .evaluation.episodes import collect as collect
from .evaluation.evaluate import evaluate as evaluate
from .evaluation.plot import plot as plot
from .evaluation.predict import predict as predict
from .evaluation.reports import Report as Report
from .exporting.write import export as export
from .maths.returns import discounted_returns as discounted_returns
from .planning.check import check as check
from .recording.record import record as record
from .training.api import resume as resume
from .training.api import train as train
from .training.job import Run as Run
from .training.online import OnlineAgent as OnlineAgent

__version__: str
