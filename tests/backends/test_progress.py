"""Progress in a log: a few lines for a whole job, by a clock that the tests move."""

import threading
from itertools import count

import numpy as np
import pytest
from click.testing import CliRunner
from oracles import sine_data

from eigenfit import AutoRegressor, SpectralRegressor, _displays
from eigenfit._backends.progress import Progress
from eigenfit._cli.commands import command


@pytest.fixture
def clock(monkeypatch):
    """Its one entry is the time in seconds."""
    now = [0.0]
    monkeypatch.setattr(_displays, "monotonic", lambda: now[0])
    return now


def test_nested_estimators_share_the_lines_of_a_short_fit(clock, capsys):
    AutoRegressor(SpectralRegressor(verbose=True), verbose=True).fit(*sine_data(60))
    assert capsys.readouterr() == ("", "[0:00:00] Fitting AutoRegressor\n[0:00:00] Done\n")


def test_lines_grow_with_the_logarithm_of_the_time(clock, capsys):
    outer, inner = Progress(True), Progress(False)
    with outer.job("Fitting"):
        for _ in range(100):
            with inner.stage("Passing", 4):
                for _ in range(4):
                    clock[0] += 1
                    inner.advance()
    lines = capsys.readouterr().err.splitlines()
    assert lines[:3] == ["[0:00:00] Fitting", "[0:00:10] Passing: 50%", "[0:00:20] Passing: 100%"]
    assert len(lines) == 2 + len([10, 20, 40, 80, 160, 320])


def test_a_stage_without_steps_is_logged_while_it_runs(clock, monkeypatch):
    written = threading.Event()
    monkeypatch.setattr(_displays, "_POLLING_SECONDS", 0.01)
    monkeypatch.setattr(_displays._Log, "write", lambda _, text: text == "Long" and written.set())
    with _displays.logging_if_long(), Progress(False).stage("Long"):
        clock[0] = 15
        assert written.wait(60)


@pytest.mark.parametrize("seconds_per_look", [0, 7])
def test_the_command_logs_only_a_long_fit(seconds_per_look, tmp_path, monkeypatch):
    looks = count()
    monkeypatch.setattr(_displays, "monotonic", lambda: seconds_per_look * next(looks))
    monkeypatch.chdir(tmp_path)
    np.savetxt(
        "t.csv",
        np.c_[np.arange(60) / 7, np.sin(np.arange(60) / 7)],
        delimiter=",",
        header="x,y",
        comments="",
    )
    result = CliRunner().invoke(
        command, ["fit", "t.csv", "--target", "y", "--kernel", "rbf", "-o", "m"]
    )
    n_lines = sum(line.startswith("[0:") for line in result.stderr.splitlines())
    assert result.exit_code == 0 and "[0:" not in result.stdout
    assert 1 <= n_lines <= 8 if seconds_per_look else n_lines == 0
