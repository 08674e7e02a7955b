"""moto's S3 alone, on the loopback port that is given. Its usual server looks for the service at every request.

A GET of /_sent/PREFIX gives the bytes of the objects under that prefix that it has sent since the last such GET.
"""

import sys
from collections import Counter

from moto.server import MotoRequestHandler, create_backend_app
from werkzeug.serving import run_simple


def counting(app):
    sent = Counter()

    def respond(request, start_response):
        path = request["PATH_INFO"]
        if path.startswith("/_sent/"):
            objects = [name for name in sent if name.startswith(path.removeprefix("/_sent"))]
            start_response("200 OK", [])
            return [str(sum(map(sent.pop, objects))).encode()]
        body = b"".join(app(request, start_response))
        if request["REQUEST_METHOD"] == "GET":
            sent[path] += len(body)
        return [body]

    return respond


if __name__ == "__main__":
    app = counting(create_backend_app("s3"))
    run_simple("127.0.0.1", int(sys.argv[1]), app, threaded=True, request_handler=MotoRequestHandler)
