"""Headless Firefox, driven through WebDriver BiDi. Playwright can drive only its own build of it."""

import itertools
import json
import re
import subprocess
from contextlib import contextmanager

from websockets.sync.client import connect


class Tab:
    def __init__(self, socket):
        self._socket, self._numbers = socket, itertools.count()
        self._send("session.new", capabilities={})
        self._context = self._send("browsingContext.create", type="tab")["context"]

    def _send(self, method, **params):
        self._socket.send(
            json.dumps({"id": next(self._numbers), "method": method, "params": params})
        )
        answer = json.loads(self._socket.recv(timeout=120))
        assert answer["type"] == "success", answer
        return answer["result"]

    def open(self, file):
        self._send(
            "browsingContext.navigate", context=self._context, url=file.as_uri(), wait="complete"
        )

    def evaluate(self, expression):
        """The value of JavaScript that gives a string, a number, or a promise of one."""
        target = {"context": self._context}
        found = self._send(
            "script.evaluate", expression=expression, target=target, awaitPromise=True
        )
        assert found["type"] == "success", found
        return found["result"].get("value")


@contextmanager
def firefox_tab(program, profile):
    profile.mkdir()
    (profile / "user.js").write_text('user_pref("network.dns.disabled", true);')  # No calls home.
    command = [program, "--headless", "--profile", profile, "--remote-debugging-port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            found = (re.search(r"listening on (ws://\S+)", line) for line in process.stderr)
            with connect(f"{next(filter(None, found))[1]}/session", proxy=None) as socket:
                yield Tab(socket)
        finally:
            process.terminate()
