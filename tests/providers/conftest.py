from tests.support.emulator import _shared_emulator, cloud, either, emulator, gce  # noqa: F401
