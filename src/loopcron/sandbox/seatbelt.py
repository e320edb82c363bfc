"""The macOS sandbox. Paths go to sandbox-exec as parameters, so none is ever read as part of the profile."""

from collections.abc import Iterable
from pathlib import Path

from loopcron.loop import NetworkPolicy
from loopcron.sandbox.box import Policy
from loopcron.sandbox.path_rules import PathRules, PathRuleSandbox
from loopcron.util.paths import under
from loopcron.util.stop import Stop

_SYSTEM = (
    *("/System", "/Library", "/Applications", "/usr", "/bin", "/sbin", "/opt", "/nix/store"),
    *("/private/etc", "/private/var/db/timezone", "/private/var/db/dyld", "/private/var/select"),
)
_SYSTEM_SECRETS = ("/System/Volumes/Data", "/Library/Keychains")
"""The first is a second way to every user's files."""

_BASE = """\
(version 1)
(deny default)
(allow process-exec process-fork sysctl-read ipc-posix-sem file-read-metadata)
(deny process-info*)
(allow process-info* signal (target same-sandbox))
(deny sysctl-read (sysctl-name-prefix "kern.procargs"))
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo"))
(allow file-read* (literal "/") (literal "/dev/random") (literal "/dev/urandom"))
(allow file-read* file-write-data (literal "/dev/null") (literal "/dev/zero") (subpath "/dev/fd"))"""
_NETWORK = """\
(allow system-socket)
(allow network-outbound (remote ip "*:*") (literal "/private/var/run/mDNSResponder"))
(allow network-bind network-inbound (local ip "*:*"))
(allow mach-lookup (global-name "com.apple.trustd.agent") (global-name "com.apple.networkd")
  (global-name "com.apple.SystemConfiguration.DNSConfiguration")
  (global-name "com.apple.SystemConfiguration.configd"))"""


class Seatbelt(PathRuleSandbox):
    def __init__(self, policy: Policy, stop: Stop) -> None:
        super().__init__(policy, stop)
        self._program = self.require("sandbox-exec", "sandbox-exec")
        if policy.keep:
            self._checkout = None  # git finds the real files, with the times that it knows

    def launcher(self, paths: PathRules, *, network: NetworkPolicy) -> list[str]:
        names: dict[Path, str] = {}

        def rule(action: str, targets: Iterable[Path], kind: str = "subpath") -> str:
            filters = [f'({kind} (param "{names.setdefault(path, f"P{len(names)}")}"))' for path in targets]
            return f"({action} {' '.join(filters)})" if filters else ""  # with no filter it would match everything

        guarded = (*paths.frozen, *paths.hidden)
        parents = sorted(filter(under(paths.writable), {up for path in guarded for up in path.parents}))
        # Of the rules that match, the last one decides.
        rules = [
            _BASE,
            _NETWORK if network else "",
            rule("allow file-read*", map(Path, _SYSTEM)),
            rule("deny file-read-data", map(Path, _SYSTEM_SECRETS)),
            rule("allow file-read*", paths.readable),
            rule("allow file-write*", paths.writable),
            rule("deny file-write*", guarded),
            rule("deny file-write-unlink", parents, "literal"),  # renaming one would free the names beneath it
            rule("deny file-read-data", paths.hidden),
            rule("allow file-read* file-read-data", paths.beside),
            rule("allow file-read* file-read-data file-write*", paths.own),
        ]
        parameters = [word for path, name in names.items() for word in ("-D", f"{name}={path}")]
        return [self._program, "-p", "\n".join(filter(None, rules)), *parameters]
