"""Modal: one app for each entry, with a Volume for its files and state, a Secret, and a Dict for its lease.

`host` and `volume_copy` run in the container; `layout`, `lease` and `service` on both sides; the rest on the user's
machine.
"""

import importlib.util

from loopcron.errors import LoopcronError

if importlib.util.find_spec("modal") is None:
    from loopcron.util.installation import command_for

    raise LoopcronError(f"The modal backend needs Modal's client. Install it: `{command_for('modal')}`")

from loopcron_backends.modal.backend import Backend as Backend
