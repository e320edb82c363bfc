"""Waits for a run's process to go, and ends its state file if it could not do so itself, as after `kill -9`.

A script, started as `python -I -S crash_marker.py STATE_FILE RUN_LOG PID`.
Its input is a pipe that only that run holds.
"""

import json
import os
import sys
import time

if __name__ == "__main__":
    state_file, run_log, pid = sys.argv[1:]
    sys.stdin.buffer.read()
    with open(state_file, encoding="utf-8") as file:
        state = json.load(file)
    if (state["status"], state["pid"]) == ("running", int(pid)):
        now = time.strftime("%Y-%m-%dT%H:%M:%S+00:00", time.gmtime())
        reason = "The run was killed. The next one resumes."
        state.update(status="failed", failure="killed", reason=reason, pid=None, updated_at=now)
        draft = f"{state_file}.{pid}"
        with open(draft, "w", encoding="utf-8") as file:
            json.dump(state, file, indent=2)
        with open(run_log, "a", encoding="utf-8") as file:
            file.write(f"- {now} `stop` {json.dumps({'status': 'failed', 'failure': 'killed', 'reason': reason})}\n")
        os.replace(draft, state_file)
