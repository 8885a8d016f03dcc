from tests.support.users import offline  # noqa: F401
