import os
from dataclasses import replace

import pytest
import trustme

from tests.facts.model.folders import launch_of
from tests.preflight.machines import machine, vllm
from vlaunch._facts import Facts
from vlaunch._facts.certificate import certificate_fault
from vlaunch._facts.facts import Surroundings
from vlaunch._planner import Plan, Policy, Situation
from vlaunch._preflight import preflight
from vlaunch._preparation import vet


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tls")
    own, other = (trustme.CA().issue_cert("api.example") for _ in range(2))
    own.cert_chain_pems[0].write_to_path(folder / "cert")
    own.private_key_pem.write_to_path(folder / "key")
    own.private_key_and_cert_chain_pem.write_to_path(folder / "both")
    other.private_key_pem.write_to_path(folder / "other-key")
    trustme.CA(key_type=trustme.KeyType.RSA).private_key_pem.write_to_path(folder / "rsa-key")
    (folder / "junk").write_text("x")
    os.mkfifo(folder / "pipe")
    return folder


@pytest.mark.parametrize(
    ("line", "severities"),
    [
        ("--ssl-certfile cert --ssl-keyfile key", []),
        ("--ssl-certfile both", []),
        ("--ssl-certfile cert --ssl-keyfile other-key", ["fatal"]),
        ("--ssl-certfile cert --ssl-keyfile other-key --headless", []),
        ("--ssl-certfile cert --ssl-keyfile rsa-key", ["fatal"]),
        ("--ssl-certfile key --ssl-keyfile cert", ["warning"]),
        ("--ssl-certfile cert", ["warning"]),
        ("--ssl-certfile junk --ssl-keyfile key", ["warning"]),
        ("--ssl-certfile cert --ssl-keyfile pipe", []),
    ],
)
def test_only_what_no_openssl_can_load_is_fatal(folder, monkeypatch, line, severities):
    monkeypatch.chdir(folder)
    launch = launch_of("m", *line.split())
    facts = Facts(machine(), vllm(), surroundings=Surroundings(certificate_fault=certificate_fault(launch)))

    found = [finding.severity for finding in preflight(launch, facts) if finding.cause.id == "certificate-unusable"]

    assert found == severities


def test_a_pair_that_has_served_is_not_refused_in_the_middle_of_a_rotation(folder, monkeypatch):
    monkeypatch.chdir(folder)
    launch = launch_of("m", "--ssl-certfile", "cert", "--ssl-keyfile", "other-key", "--port", "0")
    first = Situation(Plan.start(launch), Facts(machine(), vllm()), Policy())
    again = replace(first, history=replace(first.history, has_served=True))

    findings = (finding for situation in (first, again) for finding in vet(situation)[0][0])

    assert [item.severity for item in findings if item.cause.id == "certificate-unusable"] == ["fatal", "warning"]


@pytest.mark.parametrize("flag", ["--ssl-certfile", "--chat-template"])
@pytest.mark.parametrize(("have_served", "severity"), [(False, "fatal"), (True, "warning")])
def test_nor_is_a_file_that_has_served_and_is_gone_for_now(flag, have_served, severity):
    facts = Facts(machine(), vllm(), surroundings=Surroundings(missing_files=(flag,), files_have_served=have_served))

    findings = preflight(launch_of("m", flag, "gone"), facts)

    assert [item.severity for item in findings if "gone" in item.cause.evidence[0].text] == [severity]
