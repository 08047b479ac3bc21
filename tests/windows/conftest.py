from tests.faults.conftest import file_scene, pg_scene, proxy, scene  # noqa: F401
