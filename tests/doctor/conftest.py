from alerts.conftest import chore, mail, web  # noqa: F401
