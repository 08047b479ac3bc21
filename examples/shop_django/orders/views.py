from typing import Annotated

import msgspec
from django.db import IntegrityError, transaction
from django.db.models import F
from django.http import HttpRequest, JsonResponse
from django.shortcuts import get_object_or_404
from django.urls import path
from django.views.decorators.http import require_GET, require_POST

from orders.jobs import invoice, remind
from orders.models import Order, Product


class Basket(msgspec.Struct):
    product: Annotated[str, msgspec.Meta(pattern=r"^[\w ]+$")]
    quantity: Annotated[int, msgspec.Meta(ge=1, le=1_000)]


@require_POST
def place_order(request: HttpRequest) -> JsonResponse:
    try:
        basket = msgspec.json.decode(request.body, type=Basket)
        with transaction.atomic():
            order = Order.objects.create(product_id=basket.product, quantity=basket.quantity)
            invoice.enqueue(order.pk)
            Product.objects.filter(name=basket.product).update(stock=F("stock") - order.quantity)
    except (msgspec.DecodeError, UnicodeError) as error:
        return JsonResponse({"detail": str(error)}, status=422)
    except IntegrityError:  # No order, and so no job.
        return JsonResponse({"detail": "That is not in stock."}, status=409)
    return JsonResponse({"id": order.pk}, status=201)


@require_GET
def show_order(request: HttpRequest, order_id: int) -> JsonResponse:
    orders = Order.objects.values("id", "invoiced", "reminders")
    return JsonResponse(get_object_or_404(orders, pk=order_id))


@require_POST
def send_reminder(request: HttpRequest, order_id: int) -> JsonResponse:
    order = get_object_or_404(Order, pk=order_id)
    return JsonResponse({"job": remind.enqueue(order.pk).job_id}, status=202)


urlpatterns = [
    path("orders", place_order),
    path("orders/<int:order_id>", show_order),
    path("orders/<int:order_id>/reminders", send_reminder),
]
