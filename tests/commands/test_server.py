import json
import subprocess
import sys
from http.client import HTTPConnection

import pytest

from gangline_stack.processes import free_port
from tests.commands.logs import minute
from tests.support.gangline import GANGLINE
from tests.support.waiting import eventually


def fetch(port, path, method="GET", **headers):
    connection = HTTPConnection("127.0.0.1", port, timeout=30)
    try:
        connection.request(method, path, headers=headers)
        response = connection.getresponse()
        return response.status, json.loads(response.read())
    except ConnectionError:
        return None
    finally:
        connection.close()


@pytest.fixture(scope="module")
def port(busy_log):
    port = free_port()
    with subprocess.Popen(
        [GANGLINE, "queries", "--log", busy_log, "--listen", f":{port}"]
    ) as server:
        try:
            eventually(lambda: fetch(port, "/api/v1/progress"))
            yield port
        finally:
            server.terminate()


@pytest.mark.parametrize("args", [["status"], ["why", "later"], ["history", "tts"], ["nodes"]])
def test_a_command_prints_the_same_from_the_server_as_from_the_log(busy, port, args):
    args = [*args, "--at", minute(12)]
    assert busy.text(*args, "--server", f"http://127.0.0.1:{port}") == busy.text(*args)


def test_a_route_gives_the_json_that_the_command_prints(busy, port):
    answer = busy.json("why", "later", "--at", minute(5))
    assert fetch(port, f"/api/v1/why?gang=later&at={minute(5)}") == (200, answer)


@pytest.mark.parametrize(
    ("path", "code", "words"),
    [
        ("why?gang=detcet", 404, "did you mean default/detect?"),
        ("why", 400, "gang: Field required"),
        ("status?limit=0", 400, "limit: "),
        ("status?limt=3", 400, "limt: "),
        ("timeline?since=never", 400, "is not a time"),
        ("gangs", 404, "has status, "),
    ],
)
def test_a_bad_request_gets_a_message_as_json(port, path, code, words):
    status, body = fetch(port, f"/api/v1/{path}")
    assert status == code
    assert words in body["error"]


def test_a_large_spec_reaches_the_forecast(port):
    status, body = fetch(port, f"/api/v1/prospect?namespace=a&spec={'%20' * 60_000}")
    assert (status, body["error"][:5]) == (400, "spec:")


def test_it_only_reads_and_only_under_its_own_name(port):
    assert fetch(port, "/api/v1/status", "POST")[0] == 405
    assert fetch(port, "/api/v1/status", Host="elsewhere.example")[0] == 403
    assert fetch(port, "/api/v1/status", Host="localhost:9999")[0] == 200


def test_a_command_passes_on_the_servers_message_or_its_silence(cli, port):
    assert "did you mean" in cli.error("why", "detcet", "--server", f"127.0.0.1:{port}")
    assert "does not answer" in cli.error("status", "--server", f"127.0.0.1:{free_port()}")
    assert "must be a URL" in cli.error("status", "--server", "ftp://")


def imported_by(*args):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", GANGLINE, *args],
        capture_output=True,
        text=True,
        check=True,
    )
    return {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}


def test_commands_import_only_what_they_need(busy_log, port):
    heavy = {"aiokafka", "faust", "kubernetes_asyncio", "matplotlib", "cryptography", "rattler"}
    assert not imported_by("--help") & {*heavy, "aiohttp", "pydantic", "gangline_admission"}
    assert not imported_by("status", "--log", busy_log) & {*heavy, "aiohttp"}
    assert not imported_by("status", "--server", f"127.0.0.1:{port}") & {
        *heavy,
        "gangline_admission",
    }


def test_the_shell_completes_commands_and_flags():
    def completed(*words):
        env = {
            "_GANGLINE_COMPLETE": "complete_bash",
            "COMP_WORDS": " ".join(words),
            "COMP_CWORD": str(len(words) - 1),
        }
        return subprocess.run([GANGLINE], env=env, capture_output=True, text=True).stdout.split()

    assert completed("gangline", "hi") == ["history"]
    assert completed("gangline", "why", "--names") == ["--namespace"]
