from django.db import migrations, models


def open_shop(apps, schema_editor):
    apps.get_model("orders", "Product").objects.create(name="teapot", price=30, stock=10)


class Migration(migrations.Migration):
    initial = True
    operations = (
        migrations.CreateModel(
            "Product",
            [
                ("name", models.TextField(primary_key=True, serialize=False)),
                ("price", models.PositiveIntegerField()),
                ("stock", models.PositiveIntegerField()),
            ],
        ),
        migrations.CreateModel(
            "Order",
            [
                (
                    "id",
                    models.BigAutoField("ID", auto_created=True, primary_key=True, serialize=False),
                ),
                ("product", models.ForeignKey("orders.product", models.PROTECT)),
                ("quantity", models.PositiveIntegerField()),
                ("invoiced", models.PositiveIntegerField(default=0)),
                ("reminders", models.PositiveIntegerField(default=0)),
            ],
        ),
        migrations.RunPython(open_shop, migrations.RunPython.noop),
    )
