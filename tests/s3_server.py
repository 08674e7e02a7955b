"""moto's S3 alone, on the loopback port that is given. Its usual server looks for the service at every request."""

import sys

from moto.server import MotoRequestHandler, create_backend_app
from werkzeug.serving import run_simple

if __name__ == "__main__":
    run_simple(
        "127.0.0.1", int(sys.argv[1]), create_backend_app("s3"), threaded=True, request_handler=MotoRequestHandler
    )
