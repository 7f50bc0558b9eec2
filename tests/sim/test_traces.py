import json
import subprocess
import sys
from pathlib import Path

import pytest

from gangline_schemas.errors import GanglineError
from gangline_sim.loop import run
from gangline_sim.trace import TraceJob, read_trace
from gangline_sim.trace_player import play_trace

HEADER = "timestamp,duration,num_gpus\n"
# Out of order. By time: 10 GPUs for 100 s, 16 for 50 s, then 4 for 60 s and 4 for 200 s.
TRACE = (
    f"{HEADER}2024-05-01 00:00:10,50,16\n2024-05-01 00:00:00,100.0,10\n"
    "2024-05-01 00:00:20,60,4\n2024-05-01 00:00:20,200,4\n"
)


@pytest.fixture
def trace(tmp_path):
    path = tmp_path / "jobs.csv"
    path.write_text(TRACE)
    return path


@pytest.mark.parametrize(
    ("strategy", "limit_factor", "starts_s"),
    [
        ("StrictFIFO", 1, [0, 100, 150, 150]),
        ("BestEffortFIFO", 1, [0, 280, 20, 80]),
        ("Backfill", 1, [0, 100, 20, 150]),
    ],
)
def test_each_strategy_starts_jobs_in_its_own_order(trace, strategy, limit_factor, starts_s):
    jobs = read_trace(trace)
    started = {r.job: r.started_ms for r in run(play_trace(jobs, 16, strategy, limit_factor))}
    assert [started[job] / 1000 for job in jobs] == starts_s


def test_overstated_limits_let_a_job_pass_that_exact_ones_hold_back():
    # With limits of 300 s and 270 s the third job seems to end first, although it does not.
    jobs = [TraceJob(2, 0, 100_000, 10), TraceJob(3, 0, 1000, 16), TraceJob(4, 20_000, 90_000, 4)]
    for factor, order in ((1, [2, 3, 4]), (3, [2, 4, 3])):
        assert [r.job.line for r in run(play_trace(jobs, 16, "Backfill", factor))] == order


def test_the_command_sums_up_draws_and_reports_a_job_that_is_too_large(trace, tmp_path):
    trace.write_text(f"{TRACE}2024-05-01 00:00:05,10,17\n")
    plot = tmp_path / "usage.svg"
    command = [Path(sys.executable).with_name("gangline"), "simulate", "--trace", trace]
    command += ["--gpus", "16", "--strategy", "StrictFIFO", "--plot", plot, "-o", "json"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    result = json.loads(done.stdout)
    assert result["summary"]["meanWaitSeconds"] == (0 + 90 + 130 + 130) / 4
    assert result["summary"]["maxWaitSecondsOver8Gpus"] == 90
    assert result["summary"]["utilisation"] == pytest.approx(2840 / (16 * 350), abs=1e-4)
    assert result["tooLarge"] == [{"line": 6, "gpus": 17}]
    assert "jobs.csv:6: needs 17 GPUs" in done.stderr
    assert "Jobs waiting" in plot.read_text()


@pytest.mark.parametrize("separator", ",;\t")
def test_a_file_saved_by_a_spreadsheet_reads_like_a_clean_one(trace, separator):
    clean = read_trace(trace)
    saved = TRACE.replace(HEADER, "Timestamp, Duration, Num GPUs\n") + ",,\n\n"
    trace.write_text(saved.replace(",", separator), encoding="utf-8-sig", newline="\r\n")
    assert read_trace(trace) == clean


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"Jobs of May\n{TRACE}", ":1: expected one column named timestamp in 'Jobs of May'"),
        (f"{TRACE}2024-05-01,1.500,1".replace(",", ";"), ":6: duration 1.500 may have a thous"),
        (f"{TRACE}2024-05-01,5,1.000", ":6: num_gpus is '1.000'"),
        (f"{TRACE}1701011200000,5,1", ":6: timestamp is '1701011200000'"),
        (f"{TRACE}9999-12-31 23:59:59,5,1", ":6: timestamp is over 100 years from that of line"),
        (f"{TRACE}0001-01-01 00:00:00,5,1", ":6: timestamp is over 100 years from that of line"),
        (HEADER, ": has no jobs"),
        (f"{TRACE}01/02/2024,5,1", ":6: timestamp is '01/02/2024'"),
        (f"{TRACE}2024-05-01,nan,1", ":6: duration is 'nan'"),
        (f"{TRACE}2024-05-01,5,0.5", ":6: num_gpus is '0.5'"),
        (f"{TRACE}2024-05-01,5", ":6: num_gpus is ''"),
        (f"{TRACE}2024-05-01,1,500,8", ":6: has 4 cells for 3 columns"),
    ],
)
def test_a_bad_row_is_named_by_file_and_line(trace, text, message):
    trace.write_text(text)
    with pytest.raises(GanglineError, match=f"jobs.csv{message}"):
        read_trace(trace)
