from tests.support.users import user

__all__ = ["user"]
