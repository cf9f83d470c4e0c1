"""Find the episodes of a dataset: ours, Minari's, or a folder of several datasets."""

import contextlib
import functools
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple
from zipfile import BadZipFile, ZipFile

from pixelpg.datasets.minari import MinariReader, data_folder, minari_root
from pixelpg.datasets.npz import EpisodeReader, episode_files, read_header
from pixelpg.datasets.origin import Origin
from pixelpg.errors import InputError, RunError, command
from pixelpg.storage.files import PathLike, walk


class Source(NamedTuple):
    """An episode or a file of several, not yet read."""

    name: str
    open: Callable[[], ZipFile]

    @contextlib.contextmanager
    def opened(self) -> Iterator[EpisodeReader]:
        """Whatever is found wrong inside the block is reported with the episode's name."""
        try:
            with self.open() as archive:
                yield EpisodeReader(archive)
        except InputError as error:
            cause = str(error).rstrip(".")
            raise InputError(
                f"{self.name}: {cause}. See docs/datasets.md for the format."
            ) from None
        except RunError:  # such as a full disk, which is no fault of the episode's
            raise
        except (OSError, ValueError, EOFError, BadZipFile, zlib.error, RuntimeError) as error:
            raise InputError(
                f"{self.name} is cut off or damaged ({error}). Copy it again, or remove it."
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
    origins, episodes = {}, []
    for folder in walk(locate(path), is_leaf=data_folder):
        if files := episode_files(folder):
            origins[folder] = read_header(files[0].parent)
            episodes += [Source(str(file), functools.partial(ZipFile, file)) for file in files]
        elif data := data_folder(folder):
            reader = MinariReader(data)
            origins[folder] = reader.origin
            episodes += [
                Source(f"{folder}, episode {index}", functools.partial(reader.as_npz, index))
                for index in range(reader.count)
            ]
    if not episodes:
        raise InputError(
            f"there is no dataset at {locate(path)}. Give a folder of .npz episodes, such as "
            f"{command('collect')} and `pixelpg play` write, one such file, or the folder or id of "
            "a Minari dataset."
        )
    return Dataset(origins, episodes)
