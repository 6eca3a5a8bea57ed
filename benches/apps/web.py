"""An application's HTTP server, and as much of a browser as its forms need."""

import re
import signal
from collections.abc import Mapping
from contextlib import closing
from http.client import HTTPConnection
from http.cookies import SimpleCookie
from pathlib import Path
from urllib.parse import urlencode

from sandbox import Process

from application import Request

_CSRF_TOKEN = re.compile(r'name="(?:csrfmiddlewaretoken" value|csrf-token" content)="([^"]+)"')


class WebServer(Process):
    stop_signal = signal.SIGTERM

    def __init__(self, environment: Mapping[str, object], *command: str | Path) -> None:
        super().__init__()
        variables = [f"{name}={value}" for name, value in environment.items()]
        self.command = ["env", f"PORT={self.port}", *variables, *command]

    def ask(self, request: Request, cookies: dict[str, str]) -> str:
        token = cookies.get("csrf", "")
        headers = {
            "Host": "bench.test",
            "Cookie": "; ".join(f"{name}={value}" for name, value in cookies.items()),
            "Content-Type": "application/x-www-form-urlencoded",
            "X-CSRFToken": token,
            "X-CSRF-Token": token,
        }
        method, body = ("GET", None) if request.form is None else ("POST", urlencode(request.form))
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=120)) as connection:
            connection.request(method, request.path, body, headers)
            try:
                response = connection.getresponse()
            except OSError as error:
                raise self._failure(f"{method} {request.path} got no answer") from error
            page = response.read().decode()
        # A form that was not accepted comes back with status 200.
        if response.status != (200 if request.form is None else 302):
            raise self._failure(f"{method} {request.path} gave status {response.status}")
        for header in response.headers.get_all("Set-Cookie", []):
            cookies.update({name: cookie.coded_value for name, cookie in SimpleCookie(header).items()})
        if found := _CSRF_TOKEN.search(page):
            cookies["csrf"] = found[1]
        return response.getheader("Location", page)

    def _failure(self, what: str) -> RuntimeError:
        return RuntimeError(f"{what}:\n{(self.folder / 'log').read_text()[-3000:]}")
