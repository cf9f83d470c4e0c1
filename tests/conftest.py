import os
import signal

# Tests run side by side, one on each core. Child processes inherit these.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["SDL_VIDEODRIVER"] = "dummy"

import pytest
from hypothesis import settings

pytest_plugins = ["tests.saved_runs"]
collect_ignore = [] if os.name == "posix" else ["training/launch"]  # these send POSIX signals

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell ignores it for background jobs


@pytest.fixture(scope="session", autouse=True)
def _account(tmp_path_factory):
    """The key that signs runs goes here, and not into the home folder."""
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("account"))


@pytest.fixture(scope="session", autouse=True)
def _no_search_for_a_player():
    """It takes seconds. tests/nets/test_player.py turns it on again."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("pixelpg.planning.recipe.PLAYER_SIDE", 10_000)
        yield


@pytest.fixture
def switch_account(monkeypatch, tmp_path_factory):
    """After a call, the runs that were trained so far are a stranger's."""
    return lambda: monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("account")))


@pytest.fixture
def brief_trial(monkeypatch):
    """For slow games, in tests that don't depend on how random play goes."""
    monkeypatch.setattr("pixelpg.envs.trial.MOST_STEPS", 2)
    monkeypatch.setattr("pixelpg.envs.trial.PATIENT_STEPS", 2)


@pytest.fixture
def cli(capsys):
    """Run the command in this process, and return its exit code, stdout and stderr."""
    from pixelpg.cli.main import run

    def call(*arguments):
        capsys.readouterr()
        code = run([str(argument) for argument in arguments])
        return code, *capsys.readouterr()

    return call
