"""What both sides add to Flower's calls: which process is calling, and its protocol version."""

from collections.abc import Mapping

from fedga_secure.protocol.envelope import VERSION as VERSION

SESSION_HEADER = "fedga-session"
VERSION_HEADER = "fedga-protocol"
HEARTBEAT = 2.0  # seconds between a site's signs of life


def version_in(headers: Mapping[str, str]) -> int:
    """Version 1 did not say."""
    stated = headers.get(VERSION_HEADER, "")[:9]
    return int(stated) if stated.isdecimal() else 1


def version_mismatch(other: str, version: int) -> str:
    behind = "there" if version < VERSION else "here"
    return (
        f"{other} speaks protocol version {version}, and this installation version {VERSION}; "
        f"upgrade fedga-secure {behind}"
    )
