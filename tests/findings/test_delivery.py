import time
from dataclasses import replace

import pytest

from fleetprof.findings.delivery import Delivery
from fleetprof.findings.delivery_receivers import Alertmanager, Webhook
from fleetprof.findings.finding import Finding
from tests.alerting import alertmanager, receiving
from tests.processes import wait_until

OPEN = Finding("regression", 'a"b\\{{ .x }}', onset_ns=1, opened_ns=2, id="a", summary="It is slower.")
RESOLVED = replace(OPEN, state="resolved", resolved_ns=3)
OTHER = replace(OPEN, id="b")
PAGE = "http://127.0.0.1:1"


@pytest.fixture
def receiver():
    with receiving() as listening:
        yield listening


def restarted(delivery):
    fresh = Delivery(delivery.notifier)
    fresh.restore(delivery.save())
    return fresh


def test_a_webhook_hears_of_each_opening_and_end_once_across_restarts(receiver):
    delivery = Delivery(Webhook(receiver.url))
    for now, finding in enumerate([OPEN, OPEN, RESOLVED, RESOLVED]):
        delivery = restarted(delivery)
        delivery.step([finding], PAGE, 1000 * now)
    assert receiver.events() == [("opened", "a"), ("resolved", "a")]
    assert receiver.bodies[0]["url"] == f"{PAGE}/?page=finding&id=a"
    assert [headers["Idempotency-Key"] for _, headers in receiver.requests] == ["a-opened", "a-resolved"]


def test_history_is_not_sent(receiver):
    Delivery(Webhook(receiver.url)).step([RESOLVED, OTHER], PAGE, 0)
    assert receiver.events() == [("opened", "b")]


def test_a_finding_that_the_detectors_forget_is_resolved(receiver):
    delivery = Delivery(Webhook(receiver.url))
    delivery.step([OPEN], PAGE, 0)
    restarted(delivery).step([], PAGE, 1)
    assert receiver.events() == [("opened", "a"), ("resolved", "a")]


def test_retries_back_off_and_what_ended_meanwhile_is_still_told(receiver):
    delivery, tried_at = Delivery(Webhook(receiver.url)), []
    receiver.refusals = [503] * 9
    for now in range(400):
        delivery.step([OPEN if now < 10 else RESOLVED], PAGE, now)
        tried_at += [now] * (len(receiver.requests) - len(tried_at))
    assert tried_at == [0, 1, 3, 7, 15, 31, 63, 127, 247, 367]
    assert receiver.events() == [("resolved", "a")]


def test_one_that_is_refused_does_not_block_the_next(receiver):
    delivery, receiver.refusals = Delivery(Webhook(receiver.url)), [400]
    for now in (0, 1):
        delivery.step([OPEN, OTHER], PAGE, now)
    assert receiver.events() == [("opened", "b"), ("opened", "a")]


def test_a_password_goes_to_the_receiver_alone(caplog):
    with receiving() as receiver:
        url = receiver.url.replace("//", "//me:s3cret@") + "/s3cret?key=s3cret"
        delivery, receiver.refusals = Delivery(Webhook(url)), [302]
        delivery.step([OPEN], PAGE, 0)
    delivery.step([OPEN], PAGE, 10)
    ((path, headers),) = receiver.requests
    assert (path, headers["Authorization"]) == ("/s3cret?key=s3cret", "Basic bWU6czNjcmV0")
    assert "status 302" in caplog.text and "ConnectionRefusedError" in caplog.text
    assert "s3cret" not in caplog.text + str(delivery.save()) + delivery.notifier.key


def test_alertmanager_is_reminded_before_an_alert_expires(receiver):
    delivery = Delivery(Alertmanager(receiver.url + "/prefix/"))
    for now in range(100, 250, 10):
        delivery.step([OPEN, OTHER], PAGE, now)
    assert [path for path, _ in receiver.requests] == ["/prefix/api/v2/alerts"] * 3
    assert [body[0]["endsAt"][11:19] for body in receiver.bodies] == ["00:16:40", "00:17:40", "00:18:40"]


def test_a_real_alertmanager_fires_and_resolves(receiver, tmp_path):
    # From a host whose clock is ahead.
    opened = replace(OPEN, opened_ns=time.time_ns() + 3600 * 10**9)
    with alertmanager(tmp_path, receiver) as url:
        delivery = Delivery(Alertmanager(url))
        delivery.step([opened], PAGE, time.time())
        wait_until(receiver.alerts, "the alert")
        delivery = restarted(delivery)
        delivery.step([replace(opened, op_type="Add")], PAGE, time.time())
        delivery.step([replace(opened, state="accepted")], PAGE, time.time())
        wait_until(lambda: receiver.alerts()[-1]["status"] == "resolved", "its end")
    assert [alert["status"] for alert in receiver.alerts(workload=OPEN.workload)] == ["firing", "resolved"]
    assert receiver.alerts()[0]["annotations"]["description"] == OPEN.summary
