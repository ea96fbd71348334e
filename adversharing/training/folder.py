"""A saved model: a folder of JSON and safetensors that is whole at every moment.

`config.json` names the other files, which carry their checksums in their names. Saving writes new
ones beside the old and then replaces `config.json`, so a reader finds one model or the other.
"""

import contextlib
import hashlib
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch
from torch import Tensor

from adversharing.errors import InputError

FORMAT_VERSION = 2
CONFIG, REPORT = "config.json", "report.html"
_BEGINNINGS = {
    CONFIG: re.compile(rb'\s*\{\s*"format_version": \d+,\s*"kind": "\w+",\s*"files":'),
    REPORT: re.compile(rb"(?s)\s*<!doctype html>.*default-src 'none'.*<title>(Intent|Chat) model<"),
}
_PART = re.compile(r"(weights|vocabulary)-([0-9a-f]{16})\.(safetensors|json)")


class Saved(NamedTuple):
    config: dict[str, Any]
    vocabulary: Any
    weights: dict[str, Tensor]


class Savable:
    """A trained model that can be written to a folder."""

    kind: str

    def saved(self) -> Saved:
        raise NotImplementedError

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Writes the model for `load` to open.

        Args:
            path: A folder, which is made if need be.
            overwrite: Whether to replace a model that is there.
        """
        check_free(Path(path), overwrite)
        save(Path(path), self.kind, self.saved())


def write_atomically(path: Path, content: bytes) -> None:
    draft = path.with_name(f".{path.name.split('-')[0]}.draft")
    try:
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        draft.unlink(missing_ok=True)


def serialise(tensors: dict[str, Tensor], metadata: dict[str, str] | None = None) -> bytes:
    return safetensors.torch.save({k: v.cpu().contiguous() for k, v in tensors.items()}, metadata)


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def save(folder: Path, kind: str, saved: Saved) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    files = {}
    for part, suffix, content in (
        ("vocabulary", "json", json.dumps(saved.vocabulary).encode()),
        ("weights", "safetensors", serialise(saved.weights)),
    ):
        files[part] = f"{part}-{_checksum(content)}.{suffix}"
        write_atomically(folder / files[part], content)
    config = {"format_version": FORMAT_VERSION, "kind": kind, "files": files} | saved.config
    write_atomically(folder / CONFIG, json.dumps(config, indent=2, ensure_ascii=False).encode())
    for path in folder.iterdir():
        if _PART.fullmatch(path.name) and path.name not in files.values():
            path.unlink()
    if _is_ours(folder / REPORT):  # It tells of the model that has just been replaced.
        (folder / REPORT).unlink()


def _is_ours(path: Path) -> bool:
    """Whether a file with one of our names is one that we wrote. A link never is."""
    if not path.is_file() or path.is_symlink():
        return False
    with path.open("rb") as file:
        return _BEGINNINGS[path.name].match(file.read(1000)) is not None


def check_free(folder: Path, overwrite: bool) -> None:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder}: a file; expected a folder to save the model in")
    for name, what in ((CONFIG, "a model"), (REPORT, REPORT)):
        if os.path.lexists(folder / name) and not _is_ours(folder / name):
            raise InputError(
                f"{folder}: holds a {name} that adversharing did not write, and will not replace; "
                "choose another folder"
            )
        if (folder / name).exists() and not overwrite:
            raise InputError(
                f"{folder}: already holds {what}; choose another folder, or pass --overwrite to "
                "replace it or --resume to go on training it"
            )


@contextlib.contextmanager
def blaming(folder: Path) -> Iterator[None]:
    """Reports whatever goes wrong while a folder's contents are put to use as damage to it."""
    try:
        yield
    except (InputError, ImportError):
        raise
    except Exception as error:
        cause = " ".join(f"{type(error).__name__}: {error}".split())[:300]
        raise InputError(f"{folder}: the saved model is damaged ({cause})") from error


def read_config(folder: Path, kind: str | None) -> dict[str, Any]:
    if not (folder / CONFIG).is_file():
        raise InputError(f"{folder}: no saved model here; expected a folder with {CONFIG}")
    with blaming(folder):
        config: dict[str, Any] = json.loads((folder / CONFIG).read_bytes())
        if config["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"{folder}: saved in format version {config['format_version']}, and this release "
                f"reads up to {FORMAT_VERSION}; upgrade adversharing"
            )
        if kind not in (config["kind"], None):
            raise InputError(f"{folder}: the model's kind is {config['kind']!r}; expected {kind!r}")
    return config


def load(folder: Path, kind: str) -> Saved:
    config = read_config(folder, kind)

    def read(part: str) -> bytes:
        match = _PART.fullmatch(config["files"][part])
        if not match:
            raise ValueError(f"{CONFIG} names no {part} file")
        content = (folder / match[0]).read_bytes()
        if _checksum(content) != match[2]:
            raise ValueError(f"{match[0]} has changed since it was written")
        return content

    with blaming(folder):
        return Saved(
            config, json.loads(read("vocabulary")), safetensors.torch.load(read("weights"))
        )
