#!/usr/bin/env python3
"""Exits 0 if the receiver in this container is ready. The image has no curl."""

import os
import ssl
import sys
from http.client import HTTPConnection, HTTPException, HTTPSConnection

host = os.environ.get("LOOPTALLY_HOST", "127.0.0.1")
host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
port = int(os.environ.get("LOOPTALLY_HTTP_PORT", "4318"))
if os.environ.get("LOOPTALLY_TLS_CERT"):
    # The certificate names the service, not this address, and nothing secret is sent.
    unverified = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    unverified.check_hostname, unverified.verify_mode = False, ssl.CERT_NONE
    connection: HTTPConnection = HTTPSConnection(host, port, timeout=6, context=unverified)
else:
    connection = HTTPConnection(host, port, timeout=6)
try:
    connection.request("GET", "/readyz")
    status = connection.getresponse().status
except (OSError, HTTPException) as error:
    sys.exit(f"port {port} does not answer: {error}")
sys.exit(0 if status == 200 else f"/readyz answered {status}")
