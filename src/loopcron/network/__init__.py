"""Lists of hosts. A command with one runs offline, and reaches them through a proxy that ends when it does."""
