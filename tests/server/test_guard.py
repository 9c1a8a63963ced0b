import pytest
from starlette.responses import PlainTextResponse
from starlette.testclient import TestClient

from engraft.errors import InputError
from engraft.server.guard import OriginGuard

FRIEND = "http://localhost:3000"


def client(*options):
    return TestClient(OriginGuard(PlainTextResponse("notes"), *options), "http://127.0.0.1:8080")


@pytest.mark.parametrize(
    ("options", "headers", "status"),
    [
        ((), {}, 200),
        ((), {"Host": "[::1]:8080"}, 200),
        ((), {"Origin": "http://127.0.0.1:8080"}, 200),
        ((), {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}, 200),
        ((), {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "script"}, 403),
        ((), {"Origin": FRIEND}, 403),
        ((), {"Origin": "null"}, 403),
        ((), {"Host": "other.example", "Origin": "http://other.example"}, 403),
        (("127.0.0.1", [FRIEND]), {"Origin": FRIEND}, 200),
        (("127.0.0.1", [FRIEND]), {"Origin": "http://other.example"}, 403),
        (("0.0.0.0",), {"Host": "desk.example"}, 200),
        (("0.0.0.0",), {"Host": "desk.example", "Origin": FRIEND}, 403),
    ],
)
def test_only_its_own_pages_and_the_named_ones_are_answered(options, headers, status):
    assert client(*options).post("/", headers=headers).status_code == status


def test_a_named_origin_may_read_the_reply():
    asking = {"Origin": FRIEND, "Access-Control-Request-Method": "POST"}
    allowed = client("localhost", [f"{FRIEND}/"]).options("/", headers=asking).headers
    assert allowed["Access-Control-Allow-Origin"] == FRIEND
    with pytest.raises(InputError, match="Cannot allow"):
        client("localhost", ["localhost:3000"])
