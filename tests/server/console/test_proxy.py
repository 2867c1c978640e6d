"""Behind nginx, under a path prefix, and called from other sites' pages."""

import re
import shutil
import socket
from types import SimpleNamespace

import httpx
import pytest
from playwright.sync_api import expect

from onnxplain.errors import Forbidden, InvalidRequest
from onnxplain.server.app import create_app
from onnxplain.server.keys import add_key
from onnxplain.server.sites import check_site
from onnxplain.settings import Settings
from tests.server.api import samples
from tests.server.console.visitor import Visitor
from tests.server.jobs.client import poll
from tests.servers import Process, free_port, serve

ROOT = "/credit/explain"
JOB = {"task": "predictions", "records": [samples.RECORD]}
# The inner Host is passed on, as by default. Nothing outside the prefix reaches the service.
NGINX = """daemon off; master_process off; pid nginx.pid; events {{}}
http {{
  access_log off; client_body_temp_path body; proxy_temp_path proxy;
  fastcgi_temp_path unused; uwsgi_temp_path unused; scgi_temp_path unused;
  proxy_redirect off; proxy_set_header X-Forwarded-Host $http_host;
  server {{ listen 127.0.0.1:{strips}; location {root}/ {{ proxy_pass {inner}/; }} location / {{ return 418; }} }}
  server {{ listen 127.0.0.1:{keeps}; location {root} {{ proxy_pass {inner}; }} location / {{ return 418; }} }}
  server {{ listen 127.0.0.1:{frontend}; default_type text/html; return 200 "Another site"; }}
}}"""


class Nginx(Process):
    def __init__(self, folder, inner):
        self.ports = {name: free_port() for name in ("strips", "keeps", "frontend")}
        self.urls = {name: f"http://127.0.0.1:{port}" for name, port in self.ports.items()}
        (folder / "nginx.conf").write_text(NGINX.format(root=ROOT, inner=inner, **self.ports))
        super().__init__(["nginx", "-p", folder, "-c", "nginx.conf", "-e", "stderr"], folder / "nginx.log", {})

    def is_ready(self):
        socket.create_connection(("127.0.0.1", self.ports["frontend"])).close()
        return True


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    if not shutil.which("nginx"):
        pytest.skip("needs nginx")
    folder = tmp_path_factory.mktemp("proxy")
    key = add_key(folder / "keys.json", "admin", ["manage", "explain", "read"], None)
    options = ["--keys-file", folder / "keys.json", "--root-path", f"{ROOT}/"]
    with serve(folder, *options, ONNXPLAIN_CORS_ORIGINS="*") as server, Nginx(folder, server.url) as nginx:
        server.key, server.proxies, server.client.auth = key, nginx.urls, ("", key)
        server.upload("loans", **samples.linear()).raise_for_status()
        yield server


@pytest.mark.parametrize("proxy", ["strips", "keeps"])
def test_the_api_gives_addresses_under_the_prefix_and_with_no_host(server, proxy):
    outer = server.proxies[proxy]
    client = httpx.Client(base_url=outer, trust_env=False, timeout=60)
    assets = re.findall(r"""(?:href=|src=|url: )["'](.*?)["']""", client.get(f"{ROOT}/docs").text)
    assert len(assets) == 4
    assert [client.get(path).status_code for path in (*assets, f"{ROOT}/healthz", f"{ROOT}/readyz")] == [200] * 6
    assert client.get(f"{ROOT}/openapi.json").json()["servers"] == [{"url": ROOT}]
    assert client.get(f"{ROOT}/v1/models").status_code == 401
    client.auth = ("", server.key)
    sent = client.post(f"{ROOT}/v1/models/loans/jobs", json=JOB)
    assert sent.headers["location"] == f"{ROOT}/v1/jobs/{sent.json()['id']}"
    assert client.get(f"{ROOT}/v1/jobs/?limit=1").headers["location"] == f"{ROOT}/v1/jobs?limit=1"
    assert client.get(ROOT, follow_redirects=True).url == f"{outer}{ROOT}/"
    # Over plain HTTP a browser sends only Origin.
    posted = [client.post(f"{ROOT}/", headers={"Origin": url}) for url in (outer, server.proxies["frontend"])]
    assert [response.status_code for response in posted] == [422, 403]


def test_an_analyst_never_leaves_the_prefix(server, visit):
    outer = server.proxies["strips"]
    analyst = visit(SimpleNamespace(url=outer), f"{ROOT}/", key=server.key)
    page = analyst.page

    def check_links():
        targets = page.evaluate("[...document.querySelectorAll('a, form')].map(each => each.href ?? each.action)")
        assert len(targets) > 3
        assert [target for target in targets if not target.startswith(f"{outer}{ROOT}/")] == []

    def go(name, role="button"):
        analyst.follow(name, role)
        check_links()

    check_links()
    page.goto(f"{ROOT}/console/models/none")
    check_links()
    page.goto(f"{ROOT}/console/models/loans/applicant")
    for name, value in samples.RECORD.items():
        page.locator(f"[name='value.{name}']").fill(str(value))
    go("Explain")
    expect(page.locator("svg.chart:visible").first).to_be_visible()
    go("Overview", "link")
    page.goto(f"{ROOT}/console/models/loans/jobs?locale=en")
    assert [cookie["path"] for cookie in page.context.cookies()] == [ROOT, ROOT]
    analyst.attach("Records", "applicants.csv", b"x1,x2\n1,2\n3,4\n")
    go("Start the job")
    expect(page.get_by_label("Slice by")).to_be_visible(timeout=120_000)
    check_links()
    with page.expect_download() as download:
        analyst.press("CSV", "link")
    assert download.value.path().read_text("utf-8-sig").startswith("row,")
    page.on("dialog", lambda dialog: dialog.accept())
    with page.expect_navigation():
        page.locator("[data-confirm] button").click()
    assert page.url == f"{outer}{ROOT}/console/jobs"
    analyst.follow("API", "link")
    expect(page.get_by_text("/v1/verifications").first).to_be_visible()


def test_any_page_may_use_a_key_that_it_holds_and_none_that_the_browser_saved(server, chromium):
    job = server.client.post("/v1/models/loans/jobs", json=JOB).headers["location"]
    poll(server, job)
    api = server.proxies["keeps"]
    with chromium.new_context() as context:
        page = context.new_page()
        page.goto(f"{api}{ROOT}/")
        Visitor(page).sign_in(server.key)
        page.goto(server.proxies["frontend"])
        read = "([url, headers]) => fetch(url, {headers}).then(answer => Object.fromEntries(answer.headers))"
        seen = page.evaluate(read, [f"{api}{job}/results?format=csv", {"Authorization": f"Bearer {server.key}"}])
        assert (seen["x-job-state"], "attachment" in seen["content-disposition"]) == ("done", True)
        deletion = f"{api}{job.replace('/v1/', '/console/')}/deletion"
        # The two differ only by port, so the browser does send the cookie.
        for action, status in {deletion: 401, f"{api}{ROOT}/console/sign-out": 403}.items():
            page.goto(server.proxies["frontend"])
            with page.expect_navigation() as navigation:
                page.set_content(f'<form method="post" action="{action}"><button>Go</button></form>')
                page.get_by_role("button").click()
            assert navigation.value.status == status
    assert server.client.get(job).is_success


@pytest.mark.parametrize(
    ("origin", "is_allowed"),
    [
        ("http://localhost:3000", True),
        ("https://listed.example", True),
        ("https://other.example", False),
        ("http://localhost.other.example", False),
        ("null", False),
    ],
)
def test_without_keys_a_star_admits_only_this_machines_pages(origin, is_allowed):
    settings = Settings(cors_origins="*, https://Listed.example/")
    arguments = ({"method": "POST"}, {b"host": b"localhost:8000", b"origin": origin.encode()}, settings)
    if is_allowed:
        assert check_site(*arguments) is None
    else:
        with pytest.raises(Forbidden, match="Use keys"):
            check_site(*arguments)


@pytest.mark.parametrize("prefix", ["/v1", "/console", "/docs", "/v1/models/loans"])
def test_a_prefix_that_could_be_taken_for_a_route_is_refused(tmp_path, prefix):
    with pytest.raises(InvalidRequest, match="own paths"):
        create_app(Settings(root_path=prefix, data_dir=tmp_path))
