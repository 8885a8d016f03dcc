from tests.support.users import _modules_emulator, next_user, offline, onepod, user  # noqa: F401
