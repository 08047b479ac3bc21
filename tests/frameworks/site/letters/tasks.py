import django
from store.models import Order

from backwave import current_job

if django.VERSION < (6,):
    import django_tasks as api
    from django_tasks import exceptions, signals, task
else:
    from django import tasks as api
    from django.tasks import exceptions, signals, task

__all__ = ["api", "exceptions", "signals", "task"]


class Undeliverable(Exception):
    pass


@task
def echo(*args, **kwargs):
    return args, kwargs


@task
async def count_orders():
    return await Order.objects.acount()


@task
def bounce():
    raise Undeliverable("no such street\nException class: builtins.KeyError")


@task
def nap():
    current_job().sleep("nap", 60)


@task
def unstorable():
    return object()


@task(takes_context=True, backend="retrying")
def second_time_lucky(context):
    if context.attempt == 1:
        raise KeyError("first")
    return [context.task_result.id, [e.exception_class_path for e in context.task_result.errors]]
