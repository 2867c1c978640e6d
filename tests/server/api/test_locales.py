import pytest

from tests.server.api.samples import RECORD, call, linear, problem, result

LABEL = {"en": "First", "pt-BR": "Primeira"}


@pytest.fixture(scope="module")
def server(demo_server):
    spec = {
        "inputs": {"X": ["x1", "x2"]},
        "features": {"x1": {"label": LABEL}},
        "decision": {"approve_if": ">", "threshold": 765},
        "policy": {"disclose": []},
    }
    demo_server.upload("worded", **linear(**spec)).raise_for_status()
    return demo_server


def send_job(server, headers=None, **options):
    body = {"task": "attributions", "records": [RECORD], **options}
    return server.client.post("/v1/models/worded/jobs", json=body, headers=headers)


@pytest.mark.parametrize(
    ("header", "locale"),
    [
        ("pt-PT, en;q=0.8", "pt-BR"),
        ("de, es-ES;q=0.7, en;q=0.5", "es"),
        ("es-MX", "es-MX"),
        ("zh-Hans-CN", "zh"),
        ("en-US,en;q=0.9", "en"),
        ("fr, *;q=0.5", "en"),
        ("es;q=0", "en"),
        (";;, -", "en"),
    ],
)
def test_accept_language_picks_among_the_models_locales_in_calls_and_jobs(server, header, locale):
    headers = {"Accept-Language": header}
    answer = result(server, "worded", "attributions", RECORD, headers=headers)
    assert answer["provenance"]["request"]["locale"] == locale
    assert LABEL.get(locale, "First") in answer["alt_text"]
    assert send_job(server, headers).json()["request"]["locale"] == locale


def test_an_unknown_locale_is_refused_with_the_choices(server):
    for refusal in (call(server, "worded", "predictions", RECORD, locale="fr"), send_job(server, locale="fr")):
        assert problem(refusal)[0] == 422
        assert "pt-BR" in refusal.json()["detail"]


def test_a_served_chart_keeps_to_disclose(server):
    answer = result(server, "worded", "predictions", {"x1": 300, "x2": 57}, locale="pt")
    chart = server.client.get(f"/v1/explanations/{answer['id']}/chart.svg").text
    assert answer["output"]["value"] == 543
    assert "declines" in chart
    assert "543" not in chart
    assert "765" not in chart
