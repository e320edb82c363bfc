"""Which ignored files a tool can make again. Undo saves the rest, so a folder counts only if something shows it."""

import os
import re

_BY_NAME = frozenset((
    *("node_modules", "bower_components", ".pnpm-store", "__pypackages__", ".tox", ".nox", ".eggs", ".gradle"),
    *(".next", ".nuxt", ".svelte-kit", ".angular", ".turbo", ".parcel-cache", ".docusaurus", ".dart_tool"),
    *(".stack-work", "dist-newstyle", ".zig-cache", "elm-stuff"),
))  # fmt: skip
_MARKS = ("CACHEDIR.TAG", "pyvenv.cfg", "conda-meta", "CMakeCache.txt", "meson-private", "project.assets.json")
"""A tool writes one of these at the top of a folder that is all its own."""
_MADE_BY = {
    "target": ("../Cargo.toml", "../pom.xml", "../build.sbt", "../project.clj"),
    "build": ("../build.gradle", "../build.gradle.kts", "../pubspec.yaml"),
    "_build": ("../mix.exs", "../dune-project", "../rebar.config"),
    "deps": ("../mix.exs",),
    ".build": ("../Package.swift",),
    "Pods": ("../Podfile.lock",),
    "vendor": ("composer/installed.json", "modules.txt"),
    "bundle": ("../../Gemfile.lock",),
    "providers": ("../../.terraform.lock.hcl",),
}
_OUTPUT = re.compile(
    r"(?:^|/)(?:build|_build|dist|out|target|bin|obj|_site|coverage|htmlcov|tmp|\.?(?:jest-)?cache"
    r"|\.hypothesis|[^/]+\.egg-info)(?:/|$)"
    r"|\.(?:o|a|so|dylib|dll|exe|class|py[co]|tsbuildinfo|coverage|eslintcache|stylelintcache|testmondata)$"
)
_START_UP = re.compile(r"(?:\.pth|customize\.py|/pyvenv\.cfg|/(?:bin|Scripts)/[Aa]ctivate[^/]*)$")


def is_rebuildable(folder: str) -> bool:
    """Installed packages, a cache, or what a known build tool wrote."""
    name = os.path.basename(folder)
    signs = (*_MARKS, *_MADE_BY.get(name, ()))
    return name in _BY_NAME or any(os.path.exists(os.path.join(folder, sign)) for sign in signs)


def looks_built(name: str) -> bool:
    """Only its name says so. It is saved if it is small, and stays writable if it is not."""
    return _OUTPUT.search(name) is not None


def runs_at_start(name: str) -> bool:
    """Whether a Python environment runs this file whenever it is used."""
    return _START_UP.search(name) is not None
