from django.db import models


class Product(models.Model):
    name = models.TextField(primary_key=True)
    price = models.PositiveIntegerField()
    stock = models.PositiveIntegerField()


class Order(models.Model):
    product = models.ForeignKey(Product, models.PROTECT)
    quantity = models.PositiveIntegerField()
    invoiced = models.PositiveIntegerField(default=0)
    reminders = models.PositiveIntegerField(default=0)
