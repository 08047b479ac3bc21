from config.jobs import app
from django.db import connection, transaction
from django.db.models import F

from backwave import current_job
from orders.models import Order


@app.job("invoice")
@transaction.atomic
def invoice(order_id: int) -> None:
    order = Order.objects.get(pk=order_id)
    order.invoiced += order.product.price * order.quantity
    order.save(update_fields=["invoiced"])
    current_job().complete_in(connection)  # So no crash can invoice an order twice.


@app.job("remind")
@transaction.atomic
def remind(order_id: int) -> None:
    Order.objects.filter(pk=order_id).update(reminders=F("reminders") + 1)
    current_job().complete_in(connection)
