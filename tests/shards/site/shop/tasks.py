import django

if django.VERSION < (6,):
    from django_tasks import task
else:
    from django.tasks import task


@task(takes_context=True)
def own_id(context):
    return context.task_result.id
