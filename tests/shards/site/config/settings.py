import json
import os

SECRET_KEY = "for tests"
INSTALLED_APPS = ["backwave.contrib.django", "shop"]
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
DATABASES = json.loads(os.environ["SITE_DATABASES"])
_BACKEND = "backwave.contrib.django.tasks.TaskBackend"
TASKS = {"default": {"BACKEND": _BACKEND}, "us": {"BACKEND": _BACKEND, "OPTIONS": {"shard": "us"}}}
