"""Background jobs. A subprocess keeps the server responsive, and can be killed because all writes are atomic."""

import json
import subprocess
import sys
import threading
from collections.abc import Callable
from typing import Any

WORKER_MODULE = "shapeparts.tasks.studio.worker"


class Job:
    """One task of the worker module. `status` accumulates the JSON lines that the worker prints."""

    def __init__(self, task_name: str, arguments: dict[str, Any], on_exit: Callable[[], None]) -> None:
        self.status: dict[str, Any] = {"running": True, "stage": "Starting", "completed": 0, "total": 0, "message": ""}
        command = [sys.executable, "-P", "-m", WORKER_MODULE, task_name, json.dumps(arguments, default=str)]
        self._process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        threading.Thread(target=self._monitor_process, args=[on_exit], daemon=True).start()

    @property
    def is_running(self) -> bool:
        """True until the worker has exited and `on_exit` has returned."""
        return self.status["running"]

    def kill_process(self) -> None:
        if self.is_running:
            self.status["message"] = "Cancelled."
            self._process.kill()

    def _monitor_process(self, on_exit: Callable[[], None]) -> None:
        with self._process:
            for line in self._process.stdout or ():
                if line.endswith("}\n"):  # a kill can truncate the last line
                    self.status |= json.loads(line)
        exit_code = self._process.returncode
        if exit_code and not self.status["message"]:
            message = f"The job stopped unexpectedly, with exit code {exit_code}. See the terminal for details."
            self.status |= {"message": message, "failed": True}
        try:
            on_exit()
        finally:
            self.status["running"] = False
