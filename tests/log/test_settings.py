from pathlib import Path

import pytest

from gangline_log.connect import default_log_url
from gangline_log.kafka_settings import KafkaSettings
from gangline_log.urls import KafkaUrl, parse_log_url
from gangline_schemas.errors import GanglineError


def settings(**variables):
    return KafkaSettings.from_environment(
        {f"GANGLINE_KAFKA_{name}": str(value) for name, value in variables.items()}
    )


@pytest.mark.parametrize(
    ("url", "place"),
    [
        ("sqlite:///log.db", Path("log.db")),
        ("sqlite:////var/log.db", Path("/var/log.db")),
        ("kafka://a:1", KafkaUrl(("a:1",), "gangline.")),
        ("Kafka://a:1,[::1]:2/east", KafkaUrl(("a:1", "[::1]:2"), "east.")),
        ("kafka://a:1/east-", KafkaUrl(("a:1",), "east-")),
    ],
)
def test_a_url_names_a_file_or_brokers(url, place):
    assert parse_log_url(url) == place


@pytest.mark.parametrize(
    "url",
    ["log.db", "sqlite://log.db", "kafka://a", "kafka://a:1/x y", "kafka://me:hunter2@a:1"],
)
def test_a_wrong_url_is_refused_without_repeating_it(url):
    with pytest.raises(GanglineError) as raised:
        parse_log_url(url)
    assert url not in str(raised.value)
    assert "hunter2" not in str(raised.value)


def test_the_default_log_is_in_the_state_folder(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    assert parse_log_url(default_log_url()) == tmp_path / "gangline" / "log.db"


def test_a_secret_file_may_have_a_bom_and_blank_space(tmp_path):
    (tmp_path / "password").write_bytes(b"\xef\xbb\xbfhunter2 \r\n  \r\n")
    found = settings(SASL_MECHANISM="plain", USERNAME="me", PASSWORD_FILE=tmp_path / "password")
    assert found.client_options()["sasl_plain_password"] == "hunter2"


@pytest.mark.parametrize(("saved", "cause"), [(b"\n", "empty"), ("pw".encode("utf-16"), "UTF-8")])
def test_a_secret_file_that_holds_no_text_is_refused(tmp_path, saved, cause):
    (tmp_path / "password").write_bytes(saved)
    with pytest.raises(GanglineError, match=f"PASSWORD_FILE names: .*{cause}"):
        settings(SASL_MECHANISM="plain", USERNAME="me", PASSWORD_FILE=tmp_path / "password")


def test_secrets_stay_out_of_reprs_and_messages():
    found = settings(SASL_MECHANISM="PLAIN", USERNAME="me", PASSWORD="hunter2", TLS="True")
    assert found.security_protocol == "SASL_SSL"
    assert "hunter2" not in repr(found) + found.redact("bad password hunter2")


async def test_a_rotated_token_is_used_for_the_next_connection(tmp_path):
    token = tmp_path / "token"
    token.write_text("first\n")
    options = settings(SASL_MECHANISM="OAUTHBEARER", TOKEN_FILE=token).client_options()
    token.write_text("second\n")
    assert await options["sasl_oauth_token_provider"].token() == "second"


@pytest.mark.parametrize(
    ("variables", "named"),
    [
        ({"USERNAME": "me", "PASSWORD": "hunter2"}, "SASL_MECHANISM"),
        ({"SASL_MECHANISM": "SCRAM-SHA-512", "USERNAME": "me"}, "PASSWORD"),
        ({"PASSWORD": "hunter2", "PASSWORD_FILE": "file"}, "PASSWORD_FILE"),
        ({"PASSWORD_FILE": "hunter2"}, "PASSWORD_FILE"),
        ({"CA_FILE": "missing.crt"}, "CA_FILE"),
        ({"KEY_FILE": "client.key"}, "CERT_FILE"),
        ({"TLS": "maybe"}, "TLS"),
        ({"REPLICATION_FACTOR": "0"}, "REPLICATION_FACTOR"),
    ],
)
def test_a_wrong_setting_is_named(variables, named):
    with pytest.raises(GanglineError, match=f"GANGLINE_KAFKA_{named}") as raised:
        settings(**variables).client_options()
    assert "hunter2" not in str(raised.value)
