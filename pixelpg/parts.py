"""What a learner is written with. The built-in learners import nothing else from pixelpg."""

from pixelpg.backend.runtime import Runtime as Runtime
from pixelpg.config.settings import LearnerSettings as LearnerSettings
from pixelpg.config.settings import Section as Section
from pixelpg.learning.batches import Batch as Batch
from pixelpg.learning.batches import Rollout as Rollout
from pixelpg.learning.learner import Learner as Learner
from pixelpg.learning.learner import Metrics as Metrics
from pixelpg.learning.optimiser import Optimiser as Optimiser
from pixelpg.learning.replay import Replay as Replay
from pixelpg.learning.schedules import Scheduled as Scheduled
from pixelpg.maths.distributions import Distribution as Distribution
from pixelpg.maths.returns import explained_variance as explained_variance
from pixelpg.maths.returns import lambda_returns as lambda_returns
from pixelpg.maths.returns import moment_sums as moment_sums
from pixelpg.maths.returns import standardize as standardize
from pixelpg.nets.policy import Head as Head
from pixelpg.nets.policy import Policy as Policy
