import os

from hypothesis import HealthCheck, settings

from fl_app.launch.local_flower import QUIET

os.environ.update(QUIET)
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
