import json
import os

SECRET_KEY = "for tests"
INSTALLED_APPS = ["backwave.contrib.django", "store", "letters"]
ROOT_URLCONF = "config.urls"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
DATABASES = {
    "default": json.loads(os.environ["SITE_DATABASE"]),
    "other": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"},
}
_BACKEND = "backwave.contrib.django.tasks.TaskBackend"
TASKS = {
    "default": {"BACKEND": _BACKEND, "QUEUES": ["default", "slow"]},
    "retrying": {"BACKEND": _BACKEND, "OPTIONS": {"max_attempts": 3, "backoff": 60}},
}
globals().update(json.loads(os.environ.get("SITE_SETTINGS", "{}")))
