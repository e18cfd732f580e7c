import jsonschema
import pytest
from fastapi.testclient import TestClient

from checkrein.server import Access, RequestExecutor, ServerContext, WorkspaceDestination, create_app
from checkrein.server.rest_app import RestApi


class ReadClient:
    """A client of the read API. It checks every answer against the OpenAPI document."""

    def __init__(self, client, document):
        self.client, self.document = client, document

    def __call__(self, path, expect=200, **parameters):
        reply = self.client.get(f"/v1/{path}", params=parameters)
        assert reply.status_code == expect, reply.text
        collection, _, item = path.partition("/")
        route = f"/v1/{collection}" + ("/{name}" if collection == "runs" else "/{id}") * bool(item)
        schema = self.document["paths"][route]["get"]["responses"][str(expect)]["content"]["application/json"]["schema"]
        jsonschema.Draft202012Validator(schema | {"components": self.document["components"]}).validate(reply.json())
        return reply.json()

    def walk(self, path, items, between=lambda: None, **parameters):
        """Return the items of all pages. `between` is called before each page but the first."""
        page = self(path, **parameters)
        found = page[items]
        while page["next_cursor"]:
            assert len(page[items]) == parameters["limit"]
            between()
            page = self(path, **parameters, cursor=page["next_cursor"])
            found += page[items]
        return found


@pytest.fixture(scope="session")
def document():
    return RestApi(ServerContext(None, None)).openapi()


@pytest.fixture
def get(engine, document):
    """The server's application in this process, so that no periodic job changes the test's workspace."""
    context = ServerContext(Access(False, WorkspaceDestination().find_key), RequestExecutor(1 << 20))
    with TestClient(create_app(context), base_url="http://localhost") as client:
        yield ReadClient(client, document)
