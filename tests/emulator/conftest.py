from tests.support.emulator import _shared_emulator, cloud, emulator  # noqa: F401
