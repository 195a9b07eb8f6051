"""The image's health check: exits with 0 if the server that the variables describe is alive."""

import http.client
import os
import ssl
import sys

host = os.environ.get("FEEDLINE_HOST") or "127.0.0.1"
host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
named = os.environ.get("FEEDLINE_PORT")
# A URL there is what Kubernetes says of a Service, and the server passes over it too.
port = int(named) if named and "://" not in named else 8750

if os.environ.get("FEEDLINE_TLS_CERT"):
    # The certificate is for the server's public name, and nothing secret is sent.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    connection = http.client.HTTPSConnection(host, port, timeout=4, context=context)
else:
    connection = http.client.HTTPConnection(host, port, timeout=4)

try:
    # Not /readyz: indexing a large source at start-up takes long, and is no fault.
    connection.request("GET", "/healthz")
    status = connection.getresponse().status
except (OSError, http.client.HTTPException) as error:
    sys.exit(f"no answer from {host}:{port}: {error}")
if status != 200:
    sys.exit(f"/healthz answered HTTP {status}")
