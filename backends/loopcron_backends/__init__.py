"""The schedulers that loopcron can install an entry in. Each module has a `Backend`; see `loopcron.backend`."""
