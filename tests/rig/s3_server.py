"""A stand-in for S3 (moto), on port 5000: python s3_server.py ADDRESS [SECONDS PATTERN]

With SECONDS, every other write to a key that matches PATTERN lands that much later.
"""

import itertools
import re
import sys
import time

from moto.s3.responses import S3Response
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import run_simple

# Toil 9.6 gives each new bucket a BlockedEncryptionTypes rule, which moto 5.2 calls MalformedXML.
S3Response._encryption_config_from_body = lambda self: None
address, delay_s, pattern = (*sys.argv[1:], "0", "")[:3]
moto, writes = DomainDispatcherApplication(create_backend_app), itertools.count()


def serve(request, respond):
    if (
        request["REQUEST_METHOD"] == "PUT"
        and re.search(pattern, request["PATH_INFO"])
        and next(writes) % 2 == 0
    ):
        time.sleep(float(delay_s))
    return moto(request, respond)


run_simple(address, 5000, serve, threaded=True)
