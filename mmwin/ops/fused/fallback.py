"""The result type of the checks that disable a fast path."""

from dataclasses import dataclass


@dataclass(frozen=True)
class FallbackReason:
    """Why a fast path cannot be used. `message` is for display only; do not parse it."""

    message: str

    def __str__(self) -> str:
        return self.message
