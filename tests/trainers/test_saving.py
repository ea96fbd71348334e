"""Nothing is lost: not by a kill, a full disk, a careless command or a later release."""

import errno
import json
import os
import shutil
import signal
import subprocess
import sys
import time

import pytest

from adversharing import chat, intent
from adversharing.errors import InputError
from adversharing.training import folder
from adversharing.training.optimization import Optimization
from adversharing.training.options import RunOptions
from tests.trainers import tiny
from tests.trainers.tiny import SAVED, train_intent

LOADERS = {"intent": intent.load, "chat": chat.load}


def weights(out):
    """Their file's name holds their checksum."""
    return json.loads((out / "config.json").read_text())["files"]["weights"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "signals"), [("intent", ["SIGINT", "SIGKILL"]), ("chat", ["SIGKILL"] * 2)]
)
def test_a_killed_run_resumes_to_the_same_weights(tmp_path, kind, signals):
    out, command = (
        tmp_path / "broken",
        [sys.executable, "-m", "adversharing", *tiny.arguments(kind, tmp_path)],
    )
    subprocess.run([*command, "--out", tmp_path / "whole"], check=True, capture_output=True)
    command += ["--out", out, "--resume", "--set", "checkpoint_seconds=1e-9"]
    for name in signals:
        with subprocess.Popen(
            command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
        ) as process:
            next(line for line in process.stderr if ": loss " in line)
            time.sleep(0.03)
            process.send_signal(getattr(signal, name))
            assert "Traceback" not in process.stderr.read()
        assert process.returncode != 0
        LOADERS[kind](out)
    subprocess.run(command, check=True, capture_output=True)
    assert weights(out) == weights(tmp_path / "whole")


@pytest.mark.parametrize("kind", LOADERS)
def test_a_full_disk_at_every_write(tmp_path, monkeypatch, command, kind):
    arguments, out = tiny.arguments(kind, tmp_path), tmp_path / "broken"
    command(*arguments, "--out", tmp_path / "whole")
    room, failures = 0, 0

    def fsync(descriptor):
        nonlocal room
        room -= 1
        if room < 0:
            os.ftruncate(descriptor, 10)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", fsync)
    while status := command(*arguments, "--out", out, "--resume")[0]:
        assert status.endswith("No space left on device")
        if failures >= 3:
            LOADERS[kind](out)
        room = failures = failures + 1
    assert failures > 4
    assert weights(out) == weights(tmp_path / "whole")
    assert len(list(out.iterdir())) == 4


def test_a_saved_model_is_replaced_only_when_asked(tmp_path):
    model = train_intent(out=tmp_path)
    before, _ = weights(tmp_path), (tmp_path / "notes.txt").write_text("mine")
    for attempt in (lambda: train_intent(out=tmp_path), lambda: model.save(tmp_path)):
        with pytest.raises(InputError, match="already holds a model"):
            attempt()
    with pytest.raises(InputError, match="other data or with other settings"):
        train_intent(out=tmp_path, resume=True, seed=1)
    train_intent(out=tmp_path, resume=True)
    assert weights(tmp_path) == before
    train_intent(out=tmp_path, overwrite=True, seed=1)
    assert weights(tmp_path) != before
    assert (tmp_path / "notes.txt").exists()


@pytest.mark.parametrize("name", ["report.html", "config.json", "checkpoint.safetensors"])
@pytest.mark.parametrize("options", [{}, {"resume": True}, {"overwrite": True}], ids=str)
def test_someone_else_s_file_is_never_replaced(tmp_path, name, options):
    (tmp_path / name).write_text('{"mine": 1}')
    with pytest.raises(InputError, match=f"holds a {name} that .*did not write"):
        train_intent(out=tmp_path, **options)
    assert [path.read_text() for path in tmp_path.iterdir()] == ['{"mine": 1}']


@pytest.mark.parametrize("steps", [0, 15])
@pytest.mark.parametrize("overwrite", [False, True])
def test_the_old_model_stays_until_the_new_run_ends(tmp_path, monkeypatch, steps, overwrite):
    out, step, left = tmp_path / "a", Optimization.step, iter(range(steps))
    train_intent(out=out)
    train_intent(out=tmp_path / "whole", seed=1)
    before = {path: path.read_bytes() for path in out.iterdir()}
    with monkeypatch.context() as patch:
        patch.setattr(Optimization, "step", lambda *given: [next(left), step(*given)][1])
        with pytest.raises(StopIteration):
            train_intent(out=out, seed=1, overwrite=True)
    assert {path: path.read_bytes() for path in before} == before
    train_intent(out=out, seed=1, resume=True, overwrite=overwrite)
    assert weights(out) == weights(tmp_path / "whole")


def test_a_second_run_into_one_folder_is_refused(tmp_path):
    with RunOptions(tmp_path).started(), pytest.raises(InputError, match="another run is writing"):
        train_intent(out=tmp_path, overwrite=True)
    train_intent(out=tmp_path)


@pytest.mark.parametrize("train", [train_intent, tiny.train_chat])
def test_a_resume_from_another_start_is_refused(tmp_path, train):
    train(out=tmp_path, start=train(seed=1))
    with pytest.raises(InputError, match="other data or with other settings"):
        train(out=tmp_path, start=train(seed=2), resume=True)


def test_a_resume_with_other_vectors_in_the_same_file_is_refused(tmp_path):
    def train(values, **options):
        (tmp_path / "a.vec").write_text(f"en:the {values}\nja:の 1 1\n", "utf-8")
        tiny.train_chat(out=tmp_path / "model", vectors=[str(tmp_path / "a.vec")], **options)

    train("1 2")
    with pytest.raises(InputError, match="other data or with other settings"):
        train("2 1", resume=True)


@pytest.mark.parametrize("kind", LOADERS)
def test_a_run_that_format_1_left_unfinished_goes_on(tmp_path, command, kind):
    out = shutil.copytree(SAVED / "format-1" / f"{kind}-interrupted", tmp_path / "model")
    earlier = json.loads((out / "config.json").read_text())["history"]
    status, _, said = command(*tiny.arguments(kind, tmp_path), "--out", out, "--resume")
    config = json.loads((out / "config.json").read_text())
    assert (status, config["finished"], config["history"][: len(earlier)]) == (0, True, earlier)
    assert "epoch 1/" not in said
    LOADERS[kind](out)


@pytest.mark.slow
def test_the_caller_s_own_accelerator_is_left_alone():
    program = (
        "from accelerate import Accelerator; from tests.trainers.tiny import train_intent; "
        "train_intent(); Accelerator(mixed_precision='bf16'); train_intent()"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("version", range(1, folder.FORMAT_VERSION + 1))
def test_models_of_every_format_predict_as_when_they_were_saved(version):
    saved = SAVED / f"format-{version}"
    expected = json.loads((saved / "predictions.json").read_text())
    for text, language, task, label, chance in expected["intent"]:
        assert intent.load(saved / "intent").predict(text, language, task) == (
            label,
            pytest.approx(chance, abs=1e-4),
        )
    choice = chat.load(saved / "chat").predict(**tiny.REQUEST)
    assert [
        *choice.addressee_probabilities.values(),
        *choice.response_probabilities,
    ] == pytest.approx(expected["chat"], abs=1e-4)


@pytest.mark.parametrize(
    ("pattern", "damage", "cause"),
    [
        (
            "config.json",
            lambda b: b.replace(b'"format_version": 1', b'"format_version": 99'),
            "format version 99",
        ),
        ("config.json", lambda b: b[:50], "damaged"),
        ("config.json", lambda b: b.replace(b'"hidden_size": 4', b'"hidden_size": 5'), "damaged"),
        (
            "config.json",
            lambda b: b.replace(b'"weights-', b'"../weights-'),
            "names no weights file",
        ),
        ("weights-*", lambda b: b[:-1] + bytes([b[-1] ^ 1]), "has changed"),
        ("vocabulary-*", lambda b: b"", "has changed"),
    ],
)
def test_a_damaged_or_newer_folder_is_refused(tmp_path, pattern, damage, cause):
    shutil.copytree(SAVED / "format-1" / "intent", tmp_path, dirs_exist_ok=True)
    (path,) = tmp_path.glob(pattern)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=cause):
        intent.load(tmp_path)
