"""Runs the `fleetdeck` command in a fork of a process that has imported it.

The tests run it hundreds of times, and importing is most of each start.
"""

import multiprocessing
import os
import subprocess

from dashboard import cli

_forking = multiprocessing.get_context("forkserver")
_forking.set_forkserver_preload(["tests.support.preloaded"])


def _run(arguments, environment, folder, outputs):
    os.environ.clear()
    os.environ.update({name: str(value) for name, value in environment.items()})
    os.chdir(folder)
    for number, path in enumerate(outputs, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_APPEND), number)
    cli.main([str(argument) for argument in arguments])


class Forked:
    """As much of `subprocess.Popen` as the tests use. `stdout` and `stderr` are files with names."""

    def __init__(self, arguments, *, env, cwd, stdout, stderr):
        self._process = _forking.Process(target=_run, args=(arguments, env, cwd, (stdout.name, stderr.name)))
        self._process.start()
        self.pid = self._process.pid

    @property
    def returncode(self):
        return self._process.exitcode

    def poll(self):
        return self.returncode

    def send_signal(self, number):
        os.kill(self.pid, number)

    def wait(self, timeout):
        self._process.join(timeout)
        if self.returncode is None:
            self._process.kill()
            raise subprocess.TimeoutExpired("fleetdeck", timeout)
        return self.returncode
