"""vLLM's `/tokenize`, `/detokenize` and `/pooling`, answered by a small real model."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

# vLLM ignores a field that it does not know, which would hide a misspelt one.
_FIELDS = {
    "/tokenize": {"model", "prompt", "add_special_tokens"},
    "/detokenize": {"model", "tokens"},
    "/pooling": {"model", "input", "task", "use_activation"},
}


class PoolingServer(ThreadingHTTPServer):
    """`probabilities(ids)` gives a row a token. With `tag`, only that token's rows are sent."""

    request_queue_size = 64

    def __init__(self, tokenizer, probabilities, tag=None, limit=256):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.tokenizer, self.probabilities, self.limit = tokenizer, probabilities, limit
        self.tag = tag and tokenizer.convert_tokens_to_ids(tag)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.key, self.failures, self.lock = "", [], threading.Lock()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def answer(self, route, body, authorization):
        if self.failures:
            return self.failures.pop(), _error("The engine is dead.")
        if self.key and authorization != f"Bearer {self.key}":
            return 401, _error(f"{authorization} is wrong.")
        if route not in _FIELDS or body["model"] != "prm":
            return 404, _error(f"The model `{body['model']}` does not exist.")
        assert body.keys() <= _FIELDS[route]
        if route == "/tokenize":
            added = body.get("add_special_tokens", True)
            tokens = self.tokenizer.encode(body["prompt"], add_special_tokens=added)
            return 200, {"count": len(tokens), "max_model_len": self.limit, "tokens": tokens}
        if route == "/detokenize":
            return 200, {"prompt": self.tokenizer.decode(body["tokens"])}
        if not all(0 < len(ids) <= self.limit for ids in body["input"]):
            return 400, _error(f"This model's maximum context length is {self.limit} tokens.")
        data = [{"index": i, "data": self._rows(ids)} for i, ids in enumerate(body["input"])]
        return 200, {"data": data}

    def _rows(self, ids):
        rows = zip(ids, self.probabilities(ids), strict=False)
        return [row for token, row in rows if self.tag in (None, token)]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with self.server.lock:
            status, reply = self.server.answer(self.path, body, self.headers["Authorization"])
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    def log_message(self, *_):
        pass


def _error(message):
    return {"error": {"message": message}}
