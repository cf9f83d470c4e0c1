"""What `evaluate` and `compare` return."""

from typing import Any


class Report(dict[str, Any]):
    """The fields of the command's `--json`, by key or as attributes."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None

    def _repr_pretty_(self, printer: Any, _: bool) -> None:
        """A notebook shows what the command prints."""
        from pixelpg.evaluation import summaries  # which imports this module

        if "groups" in self:
            printer.text(summaries.describe_comparison(self))
        else:
            printer.text(summaries.describe_evaluation(self) if "greedy" in self else repr(self))
