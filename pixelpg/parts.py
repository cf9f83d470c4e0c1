"""What a learner is written with. The built-in learners import nothing else from pixelpg."""

from pixelpg.backend.runtime import Runtime as Runtime
from pixelpg.config.setting_types import AnyCase as AnyCase
from pixelpg.config.setting_types import Count as Count
from pixelpg.config.setting_types import Fixed as Fixed
from pixelpg.config.setting_types import Fraction as Fraction
from pixelpg.config.setting_types import Real as Real
from pixelpg.config.setting_types import Schedule as Schedule
from pixelpg.config.setting_types import Weight as Weight
from pixelpg.config.setting_types import Whole as Whole
from pixelpg.config.settings import LearnerSettings as LearnerSettings
from pixelpg.config.settings import Section as Section
from pixelpg.learning.buffers import Batch as Batch
from pixelpg.learning.buffers import Rollout as Rollout
from pixelpg.learning.learner import Learner as Learner
from pixelpg.learning.learner import Metrics as Metrics
from pixelpg.learning.optimiser import Optimiser as Optimiser
from pixelpg.learning.optimiser import Scheduled as Scheduled
from pixelpg.learning.replay import Replay as Replay
from pixelpg.maths.distributions import Distribution as Distribution
from pixelpg.maths.returns import explained_variance as explained_variance
from pixelpg.maths.returns import lambda_returns as lambda_returns
from pixelpg.maths.returns import moment_sums as moment_sums
from pixelpg.maths.returns import standardize as standardize
from pixelpg.nets.policy import Head as Head
from pixelpg.nets.policy import Policy as Policy
