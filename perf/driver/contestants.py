"""The command line of each contestant that is built here or comes with the system."""

import contextlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from .bench import Bench, output, tool
from .client import Target
from .gateway import Gateway, free_port

Keys = tuple[Path, Path]
"""A certificate and its private key."""


def make_keys(bench: Bench) -> Keys:
    certificate, key = bench.path("certificate.pem"), bench.path("key.pem")
    options = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=localhost"
    names = ["-addext", "subjectAltName=IP:127.0.0.1"]
    output(tool("openssl"), *options.split(), *names, "-out", certificate, "-keyout", key)
    return certificate, key


def floor(bench: Bench, *flags: str, name: str = "floor", under: Sequence[str] = ()) -> Gateway:
    target = Target(free_port())
    command = [*under, bench.program("floor"), target.address, bench.program("echo"), *flags]
    return Gateway(bench, name, command, target)


def standpipe(
    bench: Bench,
    *flags: str,
    name: str = "standpipe",
    threads: int | None = 1,
    child: Sequence[str] | None = None,
    keys: Keys | None = None,
    token: str | None = None,
    under: Sequence[str] = (),
) -> Gateway:
    """In front of `child`, or of the echo child, unless the flags name a config file."""
    target = Target(free_port(), token=token, certificate=keys[0] if keys else None)
    command = [*under, str(bench.standpipe), "serve", "--listen", target.address, *flags]
    if threads is not None:
        command += ["--threads", str(threads)]
    if keys is not None:
        command += ["--tls-cert", str(keys[0]), "--tls-key", str(keys[1])]
    if "--config" not in flags:
        command += ["--", *(child or [bench.program("echo")])]
    return Gateway(bench, name, command, target)


@contextlib.contextmanager
def nginx(bench: Bench, keys: Keys | None = None, under: Sequence[str] = ()) -> Iterator[Gateway]:
    """One process, with connections kept alive on both sides, before the echo child's HTTP face."""
    origin, target, tls = Target(free_port()), Target(free_port()), ""
    if keys is not None:
        target = replace(target, certificate=keys[0])
        certificate, key = (json.dumps(str(path)) for path in keys)
        tls = f"ssl_protocols TLSv1.3; ssl_certificate {certificate}; ssl_certificate_key {key};"
    sites = f"""
        upstream echo {{ server {origin.address}; keepalive 128; keepalive_requests 1000000000; }}
        server {{
            listen {target.address} {"ssl" if keys else ""}; {tls}
            location / {{
                proxy_pass http://echo; proxy_http_version 1.1; proxy_set_header Connection "";
            }}
        }}
    """
    with (
        Gateway(bench, "echo", [bench.program("echo"), "--http", origin.address], origin),
        _nginx(bench, "nginx", target, sites, under) as gateway,
    ):
        yield gateway


def nginx_with_file(bench: Bench, file: Path, sendfile: bool) -> Gateway:
    """One process, which keeps `file` open and answers each GET with it."""
    target = Target(free_port(), path=f"/{file.name}")
    switch = "on" if sendfile else "off"
    sites = f"""
        sendfile {switch}; tcp_nopush {switch}; open_file_cache max=1; output_buffers 1 128k;
        server {{ listen {target.address}; root {json.dumps(str(file.parent))}; }}
    """
    return _nginx(bench, f"nginx, sendfile {switch}", target, sites)


def _nginx(
    bench: Bench, name: str, target: Target, sites: str, under: Sequence[str] = ()
) -> Gateway:
    config = f"""
        daemon off; master_process off; pid nginx-{target.port}.pid;
        events {{ worker_connections 1024; }}
        http {{
            access_log off; keepalive_requests 1000000000;
            client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp;
            uwsgi_temp_path temp; scgi_temp_path temp;
            {sites}
        }}
    """
    files = ["-p", str(bench.scratch), "-c", str(bench.file("nginx.conf", config))]
    return Gateway(bench, name, [*under, tool("nginx"), "-e", "stderr", *files], target)
