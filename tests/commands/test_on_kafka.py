import json

import pytest

from tests.commands.logs import busy_morning, minute, recorded_at
from tests.support.waiting import eventually

pytestmark = pytest.mark.real


def test_kafka_gives_the_same_answers_and_doctor_checks_its_topics(busy, kafka_url):
    def topics():
        checks = json.loads(busy("doctor", "--log", kafka_url, "-o", "json").out)["checks"]
        return next(check for check in checks if check["name"] == "Topics")

    missing = topics()
    assert (missing["result"], "journal" in missing["message"]) == ("failed", True)
    recorded_at(busy_morning, kafka_url)
    eventually(lambda: topics()["result"] == "ok")
    for args in (["status"], ["why", "tts"]):
        args += ["--at", minute(12)]
        assert busy.text(*args, "--log", kafka_url) == busy.text(*args)
