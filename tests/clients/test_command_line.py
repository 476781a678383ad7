import csv
import json
import os
import signal
import socket
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from benchmarks.deployment import temporary_service
from service.algorithms.catalog import CATALOG

CUSTOMERS = str(Path(__file__).parents[2] / "examples" / "customers.csv")
COMMAND = [sys.executable, "-m", "service.cli", "run"]
SEGMENTS = ["kmeans", CUSTOMERS, "--k", "4", "--scale", "standard"]


def run(*arguments, stdin=None, **environment):
    return subprocess.run(
        [*COMMAND, *map(str, arguments)],
        input=stdin,
        capture_output=True,
        text=True,
        env=os.environ | {"COLUMNS": "120"} | environment,
    )


def test_one_command_does_the_whole_job(tmp_path):
    rows, report = tmp_path / "segments.csv", tmp_path / "report.html"
    outcome = run(*SEGMENTS, "--output", rows, "--report", report)
    assert outcome.returncode == 0, outcome.stderr
    assert "4 clusters" in outcome.stdout
    assert "high basket" in outcome.stdout
    assert "channel" in outcome.stderr  # the warning about a column left out
    clusters = [int(row["cluster"]) for row in csv.DictReader(rows.read_text().splitlines())]
    assert np.bincount(clusters).tolist() == [90, 75, 55, 40]
    assert report.read_text().lower().startswith("<!doctype html>")
    assert "clustering-service run kmeans customers.csv" in report.read_text()
    assert "127.0.0.1" not in report.read_text()


def test_it_is_a_filter_from_standard_input_to_standard_output(service):
    table = "name;size\nsmall;1,5\ntiny;1,0\n\x1b[2Jhuge;90,0\n"
    arguments = ("kmeans", "-", "--k", 2, "--output", "-", "--url", service.url)
    outcome = run(*arguments, stdin=table)
    assert [row["cluster"] for row in csv.DictReader(outcome.stdout.splitlines())] == list("001")
    assert "huge" in outcome.stderr
    assert "\x1b" not in outcome.stderr


def test_json_holds_the_job_and_structured_flags_reach_it(service):
    flags = ("--columns", "age,visits", "--initial-centers", "[[60, 5], [30, 20]]", "--history")
    job = json.loads(run("kmeans", CUSTOMERS, *flags, "--json", CLUSTERING_URL=service.url).stdout)
    assert job["result"]["features"] == ["age", "visits"]
    assert job["result"]["centers"][0][0] > job["result"]["centers"][1][0]
    assert job["result"]["history"]


def test_a_repeated_list_flag_keeps_every_value(service):
    flags = ("--missing-values", "-999", "--missing-values", "-1,77", "--missing", "drop")
    table = "shoe size,b\n1,2\n-999,3\n4,-1\n77,5\n6,7\n"
    settings = {"CLUSTERING_URL": service.url, "CLUSTERING_COLUMNS": "shoe size,b"}
    outcome = run("kmeans", "-", "--k", 1, *flags, "--json", stdin=table, **settings)
    assert json.loads(outcome.stdout)["result"]["labels"] == [0, -1, -1, -1, 0]


def test_a_normal_is_shown_by_its_means_and_deviations(service):
    outcome = run("mvn", "-", "--url", service.url, stdin="a,b\n1,10\n1,30\n5,10\n5,30\n")
    lines = [line.split() for line in outcome.stdout.splitlines()]
    assert ["a", "3", "2"] in lines
    assert ["b", "20", "10"] in lines


@pytest.mark.parametrize("flags", [("--output", "rows.xlsx"), ("--dataset-id", "stored")])
def test_a_flag_that_would_not_be_obeyed_is_refused(service, flags):
    outcome = run(*SEGMENTS, *flags, "--url", service.url)
    assert outcome.returncode == 2
    assert flags[0] in outcome.stderr


def test_a_refusal_exits_with_the_message_and_leaves_nothing(service):
    before = service.client.get("/v1/datasets?limit=1").json()
    outcome = run("kmeans", CUSTOMERS, "--k", 2, "--columns", "agee", "--url", service.url)
    assert outcome.returncode == 1
    assert "agee" in outcome.stderr
    assert "Traceback" not in outcome.stderr
    assert service.client.get("/v1/datasets?limit=1").json() == before


def test_a_failed_job_exits_with_its_message(service):
    arguments = ("kmeans", "-", "--k", 2, "--metric", "cosine", "--url", service.url)
    outcome = run(*arguments, stdin="a,b\n1,2\n0,0\n3,1\n")
    assert outcome.returncode == 1
    assert "row 1" in outcome.stderr


def test_a_wrong_url_is_named():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        url = f"127.0.0.1:{unheard.getsockname()[1]}"
        outcome = run(*SEGMENTS, "--url", url)
    assert outcome.returncode == 1
    assert f"No answer from http://{url}" in outcome.stderr


def test_the_input_is_never_overwritten(tmp_path):
    (table := tmp_path / "table.csv").write_text("a\n1\n2\n")
    assert run("kmeans", table, "--k", 2, "--output", table).returncode == 2
    assert table.read_text() == "a\n1\n2\n"


def test_the_key_comes_from_the_environment():
    with temporary_service("--api-keys", "team:a-long-secret") as guarded:
        arguments = ("mvn", CUSTOMERS, "--url", guarded.url)
        assert "Bearer" in run(*arguments).stderr
        assert run(*arguments, CLUSTERING_API_KEY="a-long-secret").returncode == 0


def test_an_interrupt_cancels_the_job(service, tmp_path):
    np.save(table := tmp_path / "noise.npy", np.random.default_rng(0).random((200_000, 16)))
    arguments = ["kmeans", table, "--k", "3000", "--effort", "thorough", "--url", service.url]
    # Tests that run in the background ignore the signal, and the command would inherit that.
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen([*COMMAND, *arguments], preexec_fn=heed) as command:
        while not (running := service.client.get("/v1/jobs?status=running").json()["items"]):
            assert command.poll() is None
            time.sleep(0.05)
        time.sleep(0.5)
        command.send_signal(signal.SIGINT)
    assert command.returncode == 130
    assert service.client.get(running[0]["links"]["job"]).json()["status"] == "cancelled"


@pytest.mark.parametrize("spec", CATALOG.values(), ids=CATALOG)
def test_flags_follow_from_the_spec(spec):
    text = run(spec.name, "--help").stdout
    fields = spec.parameters.model_fields.keys() - {"data", "records"}
    assert [field for field in fields if f"--{field.replace('_', '-')} " not in text] == []


def test_help_imports_nothing_heavy():
    imports = run("kmeans", "--help", PYTHONPROFILEIMPORTTIME="1").stderr
    assert "click" in imports
    assert [name for name in ("numpy", "pydantic", "httpx", "rich") if name in imports] == []
