"""The API server's part: send each pod to the webhook over TLS, and apply the patch."""

import base64
import contextlib
import http.client
import json
import ssl
import uuid
from collections.abc import Iterator
from typing import Any

import jsonpatch

from gpufence.core.errors import UnavailableError, UserError
from gpufence.local.background import in_background
from gpufence.webhook.certificates import issue
from gpufence.webhook.mutation import Settings
from gpufence.webhook.review import review_of
from gpufence.webhook.server import PATH, serve_admission
from gpufence.webhook.tls import Tls

_HOST = "127.0.0.1"


class Admission:
    def __init__(self, port: int, trusted: ssl.SSLContext) -> None:
        self._port = port
        self._trusted = trusted

    def admit(self, pod: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
        """The patched pod and the warnings. A denial is raised."""
        review = json.dumps(review_of(pod, str(uuid.uuid4())))
        connection = http.client.HTTPSConnection(_HOST, self._port, context=self._trusted)
        with contextlib.closing(connection):
            try:
                connection.request("POST", PATH, review, {"Content-Type": "application/json"})
                reply = connection.getresponse()
                body = reply.read().decode()
            except OSError as error:
                raise UnavailableError(f"the webhook cut the connection: {error}") from None
        if reply.status != http.HTTPStatus.OK:
            raise UserError(body.strip())

        response = json.loads(body)["response"]
        if not response["allowed"]:
            raise UserError(response["status"]["message"])
        patch = json.loads(base64.b64decode(response["patch"])) if "patch" in response else []
        return jsonpatch.apply_patch(pod, patch), response.get("warnings", [])


@contextlib.contextmanager
def running_webhook(settings: Settings) -> Iterator[Admission]:
    certificate = issue([_HOST])
    with in_background(serve_admission(settings, Tls(certificate), _HOST, 0)) as port:
        yield Admission(port, ssl.create_default_context(cadata=certificate.ca))
