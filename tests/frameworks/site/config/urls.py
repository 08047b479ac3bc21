from django.http import JsonResponse
from django.urls import path
from letters.tasks import task
from store.jobs import record


@task
def beside_a_view():
    return "found"


async def later(request):
    return JsonResponse({"job": (await record.aenqueue("from a view")).job_id})


urlpatterns = [path("later", later)]
