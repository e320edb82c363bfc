"""The harness is whatever decides how a check measures. A pass must not depend on a change to it."""
