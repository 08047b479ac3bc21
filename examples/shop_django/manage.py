"""A shop on Django. From this folder:

export DATABASE_URL=postgresql://localhost/shop
python manage.py migrate
python manage.py backwave worker &
gunicorn --preload --workers 2 config.wsgi &
curl localhost:8000/orders --json '{"product": "teapot", "quantity": 2}'
curl localhost:8000/orders/1
"""

import os

from django.core.management import execute_from_command_line

if __name__ == "__main__":
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "config.settings")
    execute_from_command_line()
