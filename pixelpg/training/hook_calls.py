"""Run the hook on the leading worker, while the others answer its calls."""

from typing import Any

from pixelpg.errors import PixelpgError
from pixelpg.storage.archive import split_tree
from pixelpg.training.hook import AfterUpdate, Call, Line
from pixelpg.training.trainer import Trainer


def consult(hook: AfterUpdate, trainer: Trainer, line: Line) -> bool:
    """Every worker must call this. It tells them all whether to stop."""
    ranks = trainer.runtime.ranks

    def ask(call: Call | None) -> Any:
        if call is None:
            return split_tree(trainer.saved_policy().state_dict())
        answers = _call_everywhere(trainer, ranks.broadcast(call))
        for failure in (each for each in answers if isinstance(each, PixelpgError)):
            raise failure
        return [result for results in answers for result in results]

    if ranks.leads:
        return ranks.broadcast(hook(line, ask))
    while not isinstance(word := ranks.broadcast(None), bool):
        _call_everywhere(trainer, word)
    return word


def _call_everywhere(trainer: Trainer, call: Call) -> list[Any]:
    try:
        answer = trainer.collector.call(*call)  # type: ignore[attr-defined]
    except PixelpgError as error:  # the workers stay in step, so that the run can be saved
        answer = error
    return trainer.runtime.ranks.gather(answer, to_all=False)
