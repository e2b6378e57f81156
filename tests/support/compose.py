import json
import os
import shutil
import subprocess
from pathlib import Path

from tests.support.needs import missing

ROOT = Path(__file__).parents[2]


class Compose:
    """Docker Compose, on a copy of our file and of .env.example. It needs no Docker engine."""

    def __init__(self, folder):
        self.folder, self.program = folder, _program()
        shutil.copy(ROOT / "docker-compose.yml", folder)

    def config(self, **variables):
        filled = "".join(f"{name}='{value}'\n" for name, value in variables.items())
        (self.folder / ".env").write_text((ROOT / ".env.example").read_text() + filled)
        return subprocess.run(
            [*self.program, "config", "--format", "json"],
            cwd=self.folder,
            env={"PATH": os.environ["PATH"], "HOME": str(Path.home())},
            capture_output=True,
            text=True,
        )

    def services(self, **variables):
        result = self.config(**variables)
        assert result.returncode == 0, result.stderr
        # The output is a compose file again, in which a dollar is doubled.
        return json.loads(result.stdout.replace("$$", "$"))["services"]


def _program():
    if named := shutil.which(os.environ.get("STEPLABEL_TEST_COMPOSE") or "docker-compose"):
        return [named]
    plugin = ["docker", "compose"]
    if shutil.which("docker") and not subprocess.run(plugin, capture_output=True).returncode:
        return plugin
    return missing("Docker Compose")
