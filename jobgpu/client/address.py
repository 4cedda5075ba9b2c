"""Where the collector is."""

from pathlib import Path
from urllib.parse import urlsplit

from jobgpu import JobgpuError
from jobgpu.config import Config

DEFAULT_PORT = 6840


def collector_url(config: Config) -> str | None:
    """The collector's URL: `collector.url`, else `deliver_to` if that is one, else None."""
    delivery = config.deliver_to if config.deliver_to.startswith("http") else None
    return config.collector.url or delivery


def socket_path(config: Config) -> Path:
    """The socket on which the collector answers users of its own machine."""
    return Path(config.collector.socket or Path(config.state_dir, "collector.sock"))


def listen_address(config: Config, listen: str | None = None) -> tuple[str, int]:
    """The host and port for `jobgpu serve`: as given, as configured, or else on loopback."""
    if listen := listen or config.collector.listen:
        host, port = host_and_port(f"//{listen}")
        if port is None:
            raise JobgpuError(f"{listen!r} has no port: write it as 0.0.0.0:{DEFAULT_PORT}")
        return host, port
    url = collector_url(config) or ""
    return "127.0.0.1", (host_and_port(url)[1] or 80) if url.startswith("http:") else DEFAULT_PORT


def host_and_port(url: str) -> tuple[str, int | None]:
    """Splits out a URL's host, and its port if it names one. Raises JobgpuError."""
    try:
        parts = urlsplit(url)
        if not parts.hostname:
            raise ValueError("it names no host")
        return parts.hostname, parts.port
    except ValueError as error:
        raise JobgpuError(f"{url.removeprefix('//')!r} is no address: {error}") from error
