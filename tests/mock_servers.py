"""Loopback mocks of a webhook receiver, eLabFTW and LabKey."""

import json
import re
import threading
from collections import deque

from openapi_core import Config, OpenAPI
from openapi_core.contrib.werkzeug import WerkzeugOpenAPIRequest
from ruamel.yaml import YAML
from werkzeug import Request, Response
from werkzeug.serving import make_server

SECRET = "3-only-the-lims-knows"


def reply(value, status=200):
    return Response(json.dumps(value), status, mimetype="application/json")


class MockServer:
    """`faults` holds statuses to answer next. `lost` counts writes to store but answer with 500."""

    def __init__(self):
        self.requests, self.faults, self.lost, self.is_down = [], deque(), 0, False
        self._server = make_server("127.0.0.1", 0, Request.application(self._handle), threaded=True)
        self.host = f"127.0.0.1:{self._server.port}"
        self.url = f"http://{self.host}"
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def close(self):
        self._server.shutdown()

    def _handle(self, request):
        self.requests.append((request.path, dict(request.headers), request.get_data()))
        if self.is_down or self.faults:
            status = 503 if self.is_down else self.faults.popleft()
            return Response("", status, {"Location": f"{self.url}/moved", "Retry-After": "0"})
        answer = self.answer(request)
        if self.lost and self.is_write(request):
            self.lost -= 1
            return Response("", 500)
        return answer

    def answer(self, request):
        return Response("", 204)

    def is_write(self, request):
        return request.method == "POST"


class Elab(MockServer):
    """Holds experiment 17, and checks each request against eLabFTW's own specification."""

    def __init__(self, specification):
        super().__init__()
        api = YAML(typ="safe").load(specification.read_text())
        api["servers"] = [{"url": f"{self.url}/api/v2"}]
        self._api = OpenAPI.from_dict(api, Config(spec_validator_cls=None))
        self.uploads, self.comments, self.violations = [], [], []

    def attach(self, name, content):
        self.uploads.append({"id": len(self.uploads) + 1, "real_name": name, "content": content})

    def answer(self, request):
        self.violations += self._api.iter_request_errors(WerkzeugOpenAPIRequest(request))
        if request.headers.get("Authorization") != SECRET:
            return reply({"code": 401}, 401)
        if not (
            found := re.fullmatch(
                r"/api/v2/experiments/17/(uploads|comments)(?:/(\d+))?", request.path
            )
        ):
            return reply({"code": 404}, 404)
        if found[2]:
            assert request.args["format"] == "binary"
            return Response(self.uploads[int(found[2]) - 1]["content"])
        if request.method == "GET":
            return reply(
                [
                    {k: v for k, v in each.items() if k != "content"}
                    for each in getattr(self, found[1])
                ]
            )
        if found[1] == "uploads":
            self.attach(request.files["file"].filename, request.files["file"].read())
        else:
            self.comments.append({"comment": request.json["comment"]})
        return Response("", 201)


class LabKey(MockServer):
    """The lists of the folder Lab/Cells, in pages of at most 3 rows."""

    def __init__(self):
        super().__init__()
        self.columns, self.rows = {}, {}

    def is_write(self, request):
        return request.path.endswith("insertRows.api")

    def answer(self, request):
        if request.headers.get("apikey") != SECRET:
            return reply({"exception": "Log in."}, 401)
        action = request.path.removeprefix("/labkey/Lab/Cells/")
        if action == "login-whoami.api":
            return reply({"CSRF": "token"})
        assert request.headers["X-LABKEY-CSRF"] == "token"
        if action == "property-createDomain.api":
            design = request.json["domainDesign"]
            self.columns[design["name"]], self.rows[design["name"]] = (
                [f["name"] for f in design["fields"]],
                [],
            )
            return reply(design)
        if action == "query-insertRows.api":
            self.rows[request.json["queryName"]] += request.json["rows"]
            return reply({"rowsAffected": len(request.json["rows"])})
        assert (action, request.form["schemaName"]) == ("query-getQuery.api", "lists")
        return self._select(request.form)

    def _select(self, form):
        if (name := form["query.queryName"]) not in self.rows:
            return reply({"exception": f"Query {name} is not there."}, 404)
        equal = {key[6:-3]: value for key, value in form.items() if key.endswith("~eq")}
        rows = [
            row for row in self.rows[name] if all(str(row.get(k, v)) == v for k, v in equal.items())
        ]
        page = rows[int(form.get("query.offset", 0)) :][: min(int(form["query.maxRows"]), 3)]
        fields = [{"name": column} for column in self.columns[name]]
        linked = [{**row, "_labkeyurl_x": "/link"} for row in page]
        return reply({"rows": linked, "rowCount": len(rows), "metaData": {"fields": fields}})
