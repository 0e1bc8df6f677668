"""The certificates that the replicas share through a Secret, and the steps of a rotation.

The API server must trust a CA before any replica serves under it, and until the last has stopped.
So a rotation is three steps, with time to settle between: announce, switch, retire.
"""

import ssl
from base64 import b64decode, b64encode
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Self

from gpufence.core.errors import UserError
from gpufence.webhook.certificates import LIFETIME, Certificate, issue
from gpufence.webhook.tls import server_context

_FORMAT = "1"
_PARTS = ("tls.crt", "tls.key", "ca.crt")


@dataclass(frozen=True)
class Keyring:
    serving: Certificate
    upcoming: Certificate | None = None
    retiring_ca: str = ""

    @property
    def bundle(self) -> str:
        """The webhook configuration's `caBundle`."""
        upcoming_ca = self.upcoming.ca if self.upcoming else ""
        return _encode(self.retiring_ca + self.serving.ca + upcoming_ca)

    def announce(self, host: str) -> Self:
        return replace(self, upcoming=issue([host]))

    def step(self, host: str, *, settled: bool) -> "Keyring":
        """What should follow. `settled` says that everyone has had time to see this keyring."""
        left = self.serving.expires - datetime.now(UTC)
        if left.total_seconds() <= 0 or not self.serving.names(host):
            return Keyring(issue([host]))  # Calls fail already, so waiting would spare none.
        if self.upcoming:
            return Keyring(self.upcoming, retiring_ca=self.serving.ca) if settled else self
        if self.retiring_ca:
            return Keyring(self.serving) if settled else self
        return self.announce(host) if left < LIFETIME / 3 else self

    def to_secret_data(self) -> dict[str, str]:
        texts = {"format": _FORMAT, "retiring-ca.crt": self.retiring_ca}
        for prefix, held in (("", self.serving), ("upcoming-", self.upcoming)):
            if held:
                parts = zip(_PARTS, (held.chain, held.key, held.ca), strict=True)
                texts |= {prefix + name: text for name, text in parts}
        return {name: _encode(text) for name, text in texts.items() if text}

    @classmethod
    def from_secret_data(cls, data: Mapping[str, str]) -> Self | None:
        """None if the Secret is empty or damaged."""
        texts = {name: b64decode(value).decode("latin-1") for name, value in data.items()}
        if texts.get("format", _FORMAT) != _FORMAT:
            raise UserError(
                "the certificate Secret was written by a newer gpufence", "Upgrade, or empty it."
            )
        try:
            upcoming = _certificate(texts, "upcoming-") if "upcoming-tls.crt" in texts else None
            return cls(_certificate(texts, ""), upcoming, texts.get("retiring-ca.crt", ""))
        except (KeyError, ValueError, TypeError, ssl.SSLError, UserError):
            return None


def _certificate(texts: Mapping[str, str], prefix: str) -> Certificate:
    certificate = Certificate(*(texts[prefix + name] for name in _PARTS))
    server_context(certificate).load_verify_locations(cadata=certificate.ca)  # Or it raises.
    return certificate


def _encode(text: str) -> str:
    return b64encode(text.encode("latin-1")).decode()
