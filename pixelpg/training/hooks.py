"""`on_update`: the user's function, called between updates."""

import functools
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from pixelpg.backend.serialise import join_tree, split_tree, to_bytes
from pixelpg.config.code_refs import CodeRef
from pixelpg.errors import InputError, PixelpgError, flag

if TYPE_CHECKING:
    from pixelpg.agent import Agent
    from pixelpg.training.trainer import Trainer

Line = dict[str, Any]
MethodCall = tuple[str, tuple[Any, ...], dict[str, Any]]
Ask = Callable[
    [MethodCall | None], Any
]  # the environments' answers to a call, or the policy for None
AfterUpdate = Callable[[Line, Ask], bool]  # true stops the run


class Update:
    """What `on_update` is given. `metrics` is the line just written to `metrics.jsonl`."""

    def __init__(self, line: Line, ask: Ask) -> None:
        self.step: int = line["step"]
        self.metrics: Line = dict(line)
        self._ask = ask

    @functools.cached_property
    def agent(self) -> "Agent":
        """A copy of the present policy, as `pixelpg.load` would give it."""
        from pixelpg.agent import Agent  # these load torch, which a launcher doesn't need
        from pixelpg.storage.policies import SavedPolicy

        return Agent(SavedPolicy.from_state(join_tree(*self._ask(None))))

    def call(self, method: str, /, *arguments: Any, **keywords: Any) -> list[Any]:
        """Call a method of every training environment, and return their results."""
        if not isinstance(method, str):
            raise InputError(f"update.call takes the name of a method, not {method!r:.60}.")
        return self._ask((method, arguments, keywords))

    def __repr__(self) -> str:
        return f"Update(step={self.step}, metrics={self.metrics})"


class Hook:
    """Stops the run if the function raises, and keeps the exception for when it is saved."""

    def __init__(self, on_update: Any) -> None:
        ref = CodeRef.of(on_update)
        self._function = ref.load() if ref.is_code else on_update
        self.name = ref if ref.target is None else ""
        self.error: BaseException | None = None
        try:
            inspect.signature(self._function).bind("update")
        except ValueError:  # a built-in, which doesn't say what it takes
            pass
        except TypeError:
            raise InputError(
                f"{flag('on_update')} should be a function of one argument, or "
                f"path/file.py:function, not {on_update!r:.200}."
            ) from None

    def __call__(self, line: Line, ask: Ask) -> bool:
        update = Update(line, ask)
        try:
            # A list or a count, such as the result of `update.call`, asks for nothing.
            answer = self._function(update)
            return answer is True or answer is np.True_
        except BaseException as error:
            self.error = error
            return True
        finally:
            update._ask = _too_late


def _too_late(_: MethodCall | None) -> Any:
    raise InputError("training has moved on. Use update.agent and update.call inside on_update.")


def consult(hook: AfterUpdate, trainer: "Trainer", line: Line) -> bool:
    """The leader runs the hook, while the others answer its calls. All learn whether to stop."""
    ranks = trainer.runtime.ranks

    def ask(call: MethodCall | None) -> Any:
        if call is None:
            saved = trainer.saved_policy()
            state = saved.state_dict()
            for name, policy in saved.policies.items():  # with the encoder's whole path
                state["teams"][name]["design"] = policy.spec.model_dump()
            return split_tree(state)
        answers = _call_everywhere(trainer, ranks.broadcast(call))
        for failure in (each for each in answers if isinstance(each, PixelpgError)):
            raise failure
        return [result for results in answers for result in results]

    if ranks.leads:
        return ranks.broadcast(hook(line, ask))
    while not isinstance(word := ranks.broadcast(None), bool):
        _call_everywhere(trainer, word)
    return word


def _call_everywhere(trainer: "Trainer", call: MethodCall) -> list[Any]:
    try:
        answer: Any = trainer.collector.call(*call)
        if trainer.runtime.ranks.size > 1:
            to_bytes(answer)  # refused here, where the other workers won't be left waiting
    except PixelpgError as error:  # the workers stay in step, so that the run can be saved
        answer = error
    return trainer.runtime.ranks.gather(answer, to_all=False)
