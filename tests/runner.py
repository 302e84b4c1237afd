import subprocess
import sys


class PytestRunner:
    """Makes `manage.py test` run pytest."""

    def __init__(self, **options):
        self.flags = ["--exitfirst"] if options.get("failfast") else []

    def run_tests(self, labels):
        command = [sys.executable, "-m", "pytest", "--ds", "tests.settings", *self.flags, *labels]
        return subprocess.run(command, check=False).returncode
