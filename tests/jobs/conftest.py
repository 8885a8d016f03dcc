from tests.support.users import offline, onepod, user  # noqa: F401
