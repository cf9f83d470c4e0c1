"""What users may rely on. Add to these lists freely; removing an entry breaks someone's script."""

import inspect
import re
import subprocess
import sys
from operator import attrgetter
from pathlib import Path

import pytest
import typer

import pixelpg
from pixelpg import errors
from pixelpg.algorithms import LEARNERS, learner_tables, preset_names
from pixelpg.cli.main import app
from pixelpg.config.layers import setting_names, validate
from pixelpg.config.settings import TeamSettings
from pixelpg.nets.encoders import ENCODERS
from tools.checks import settings_docs

CLASSES = "Agent InputError OnlineAgent PixelpgError Report Run RunError"
CALLS = {
    "OnlineAgent": "observation_space action_space algo seed config",
    "check": "env algo * preset config out keys score over",
    "collect": "run out * env episodes seed max_steps trust format",
    "compare": "runs * episodes seed greedy max_steps config labels out trust",
    "export": "run out * trust",
    "plot": "runs out x y * labels titles xlabel ylabel",
    "predict": "run images allow_truncated trust",
    "discounted_returns": "rewards gamma normalize",
    "evaluate": "run * env episodes seed greedy max_steps all_checkpoints dataset trust "
    "config perturb out against",
    "load": "run * seed trust",
    "record": "run out * env episodes seed greedy max_steps overlay grid before_after trust "
    "against",
    "resume": "run * steps env device workers trust progress algo on_update",
    "train": "env algo * preset config steps stop_at seed device workers checkpoint_every out "
    "progress start_from demos on_update seeds keys score over",
    "Agent.reset": "",
    "Agent.act": "observation mask greedy",
    "Agent.predict": "observation mask greedy",
    "OnlineAgent.act": "observation mask",
    "OnlineAgent.observe": "reward terminated truncated final_observation",
    "OnlineAgent.learn": "",
    "OnlineAgent.save": "run",
    "OnlineAgent.resume": "run * algo trust",
}
FLAGS = {
    "train": "env --algo --preset --config --set --steps --stop-at --seed --device --workers "
    "--checkpoint-every --out --from --demos --on-update --seeds --keys --score --over",
    "resume": "run --steps --env --device --workers --trust --algo --on-update",
    "check": "env --algo --preset --config --set --out --json --keys --score --over",
    "play": "env --out --episodes --keys --seed --preset --config --set --score --over "
    "--against --trust",
    "watch": "run --env --episodes --seed --greedy --max-steps --overlay --trust --against",
    "eval": "run --env --episodes --seed --greedy --max-steps --json --all-checkpoints --dataset "
    "--trust --set --perturb --out --against",
    "record": "run --out --env --episodes --seed --greedy --max-steps --overlay --grid "
    "--before-after --trust --against",
    "plot": "runs --out --x --y --trust --label --title --xlabel --ylabel",
    "compare": "runs --json --trust --episodes --seed --greedy --max-steps --set --label --out",
    "predict": "run images --json --allow-truncated --trust",
    "collect": "run --out --env --episodes --seed --max-steps --trust --format",
    "export": "run --out --trust",
}
KEYS = {
    "model": "encoder width weights freeze_encoder branches hidden activation core core_width "
    "separate_critic normalize_inputs shift steady centre jitter differences start_at_zero",
    "learn": "gamma rollout_steps entropy policy_weight value_weight normalize_values clip_rewards "
    "life_loss anneal average central_critic curiosity sharpen",
    "optim": "name lr muon_scale max_grad_norm chunk",
    "ppo": "epochs minibatch gae_lambda clip value_clip target_kl critic_target "
    "normalize_advantages",
    "reinforce": "normalize baseline max_kl max_halvings",
    "a2c": "normalize_advantages",
    "dqn": "replay batch replay_ratio warmup epsilon target_every double dueling n_step loss",
    "": "version algo steps stop_at seed device workers threads checkpoint_every keep_checkpoints "
    "sharing teams learner recipe rivals",
    "env": "id kwargs wrappers info count backend frame_skip max_steps from_pixels timeout",
    "game": "keys score over start",
    "frames": "size crop grey stack layout range",
    "neighbours": "graph observations fingerprints rewards discount",
    "demos": "path weight lr displace",
    "gpu": "graphs precision",
    "eval": "every episodes uncut",
    "teams.NAME": "agents frozen load model learn optim ppo reinforce a2c dqn learner",
}
PRESETS = "atari ia2c iql-deep iql-linear ma2c ppo-atari-standard ppo-cooperative ppo-mlp"
PRESETS += " reinforce-classic"


def test_the_public_names():
    functions = {name for name in CALLS if name.islower()}
    assert set(pixelpg.__all__) == {*CLASSES.split(), *functions}
    assert all(hasattr(pixelpg, name) for name in pixelpg.__all__)
    assert issubclass(pixelpg.InputError, ValueError) and issubclass(pixelpg.RunError, RuntimeError)
    fields = list(inspect.signature(pixelpg.Run).parameters)
    assert fields == [
        "path",
        "steps",
        "score",
        "seconds",
        "time_spent",
        "random_score",
        "diagnosis",
    ]


@pytest.mark.parametrize("name", CALLS)
def test_the_parameters_and_their_order(name):
    words = []
    for parameter in inspect.signature(attrgetter(name)(pixelpg)).parameters.values():
        if parameter.kind is parameter.KEYWORD_ONLY and "*" not in words:
            words.append("*")
        words.append(parameter.name)
    assert " ".join(words).removeprefix("self").split() == CALLS[name].split()


def test_the_commands_and_their_flags():
    commands = typer.main.get_command(app).commands
    found = {name: {p.opts[0] for p in command.params} for name, command in commands.items()}
    assert found == {name: set(flags.split()) for name, flags in FLAGS.items()}


def test_the_config_keys_presets_and_encoders():
    pinned = {f"{table}.{key}".lstrip(".") for table in KEYS for key in KEYS[table].split()}
    config = validate({}, learner_tables())
    of_teams = (f"teams.NAME.{key}" for key in (*TeamSettings.model_fields, *config.team_tables))
    assert {*setting_names(config), *of_teams} == pinned
    assert preset_names() == PRESETS.split()
    assert set(ENCODERS) == {"fast", "nature", "classic", "impala", "resnet18"}


def test_the_settings_page_is_up_to_date():
    written = settings_docs.PAGE.read_text("utf-8")
    assert written == settings_docs.page(), "run python tools/checks/settings_docs.py"


def test_importing_registers_slingshot_and_loads_no_torch():
    script = "import sys, gymnasium, pixelpg; gymnasium.make('pixelpg/Slingshot-v0').reset()"
    script += "; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "pixelpg.games.slingshot.env" in loaded and "torch" not in loaded


def test_importing_changes_no_other_librarys_settings():
    script = """
import os, pkgutil, importlib, cv2, torch, gymnasium
cv2.setNumThreads(3)
os.environ.pop("SDL_VIDEODRIVER")
state = lambda: (dict(os.environ), cv2.getNumThreads(), torch.get_num_threads())
before = state()
import pixelpg
for module in pkgutil.walk_packages(pixelpg.__path__, "pixelpg."):
    importlib.import_module(module.name)
assert state() == before
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_no_learner_is_named_outside_its_folder():
    package = Path(pixelpg.__file__).parent
    names = re.compile(rf"\b({'|'.join(LEARNERS)})\b")
    files = (path for path in package.rglob("*.py") if path.parent.name != "algorithms")
    assert not [path.name for path in files if names.search(path.read_text("utf-8"))]


def test_a_missing_extra_names_the_command_that_suits_the_install(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pettingzoo", None)
    monkeypatch.setattr(errors, "CHECKOUT", tmp_path)
    with pytest.raises(pixelpg.InputError, match=r'-m pip install "pixelpg\[teams\]"$'):
        pixelpg.train("butterfly/cooperative_pong_v6")
    (tmp_path / "pyproject.toml").touch()
    with pytest.raises(pixelpg.InputError, match=r'-m pip install -e "\.\[teams\]"$'):
        pixelpg.train("butterfly/cooperative_pong_v6")
