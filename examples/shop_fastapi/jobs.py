from backwave import App, current_job
from examples.shop_fastapi.models import DATABASE_URL, Order, Product, sessions

app = App(DATABASE_URL, on_refusal="raise")


@app.job("invoice")
async def invoice(order_id: int) -> None:
    async with sessions.begin() as session:
        order = await session.get_one(Order, order_id)
        product = await session.get_one(Product, order.product)
        order.invoiced += product.price * order.quantity
        await current_job().acomplete_in(session)  # So no crash can invoice an order twice.
