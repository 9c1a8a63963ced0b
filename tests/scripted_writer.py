"""An OpenAI-compatible server on loopback that says what a test tells it to."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer


def chat_reply(content, finish_reason="stop", model="scripted"):
    choice = {"message": {"content": content}, "finish_reason": finish_reason}
    return 200, json.dumps({"model": model, "choices": [choice]})


@contextmanager
def scripted(*responses):
    """Yield the address, and the (path, headers, body) of each request so far.

    A response is (status, text), or a function from a request's body to that. The last one is repeated.
    """
    seen = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            response = responses[min(len(seen), len(responses) - 1)]
            seen.append((self.path, self.headers, body))
            status, text = response(body) if callable(response) else response
            self.send_response(status)
            self.send_header("Location", "/elsewhere")
            self.send_header("Retry-After-Ms", "1")
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(text.encode())

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", seen
        finally:
            server.shutdown()
