"""Find the episodes of a dataset: ours, Minari's, or a folder of several datasets."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from pixelpg.datasets import npz
from pixelpg.datasets.minari import MinariEpisode, MinariReader, data_folder, minari_root
from pixelpg.datasets.origin import Origin
from pixelpg.errors import InputError, command
from pixelpg.storage.archive import Damaged
from pixelpg.storage.files import PathLike, natural_key

DEEPEST = 4  # levels of folders, so that a mistaken path isn't searched for long
Arrays = npz.EpisodeReader | MinariEpisode


class Source(NamedTuple):
    """An episode or a file of several, not yet read."""

    name: str
    open: Callable[[], contextlib.AbstractContextManager[Arrays]]

    @contextlib.contextmanager
    def opened(self) -> Iterator[Arrays]:
        """Whatever is found wrong inside the block is reported with the episode's name."""
        try:
            with self.open() as arrays:
                yield arrays
        except Damaged:
            raise
        except InputError as error:
            cause = str(error).rstrip(".")
            raise InputError(
                f"{self.name}: {cause}. See docs/datasets.md for the format."
            ) from None


class Dataset(NamedTuple):
    origins: dict[Path, Origin]
    episodes: list[Source]


def locate(path: PathLike) -> Path:
    """A name that isn't a path may be the id of one of Minari's datasets on this machine."""
    given = Path(path).expanduser()
    return (
        minari_root() / path if not given.exists() and data_folder(minari_root() / path) else given
    )


def find_dataset(path: PathLike) -> Dataset:
    folder = locate(path)
    parts = list(_datasets_in(folder, DEEPEST))
    if not any(part.episodes for part in parts):
        raise InputError(
            f"there is no dataset at {folder}. Give a folder of .npz episodes, such as "
            f"{command('collect')} and `pixelpg play` write, one such file, or the folder or id of "
            "a Minari dataset."
        )
    return Dataset(
        {
            where: origin
            for part in parts
            if part.episodes
            for where, origin in part.origins.items()
        },
        [episode for part in parts for episode in part.episodes],
    )


def _datasets_in(folder: Path, levels: int) -> Iterator[Dataset]:
    yield _one_dataset(folder)
    if levels and not data_folder(folder):
        for each in sorted(folder.glob("[!.]*/"), key=natural_key):
            yield from _datasets_in(each, levels - 1)


def _one_dataset(folder: Path) -> Dataset:
    paths = npz.episode_files(folder)
    if not paths and (data := data_folder(folder)):
        reader = MinariReader(data)
        episodes = [
            Source(f"{folder}, episode {index}", functools.partial(reader.open_episode, index))
            for index in range(reader.count)
        ]
        return Dataset({folder: reader.origin}, episodes)
    episodes = [Source(str(path), functools.partial(npz.open_episode, path)) for path in paths]
    return Dataset({folder: npz.read_header(paths[0].parent)} if paths else {}, episodes)
