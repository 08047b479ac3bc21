from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated

from fastapi import FastAPI, HTTPException, Path
from pydantic import BaseModel, Field
from sqlalchemy import update
from sqlalchemy.exc import IntegrityError

from examples.shop_fastapi.jobs import app, invoice
from examples.shop_fastapi.models import Order, Product, engine, open_shop, sessions


@asynccontextmanager
async def lifespan(api: FastAPI) -> AsyncIterator[None]:
    await open_shop()
    async with app.worker():
        yield
    await app.aclose()
    await engine.dispose()


api = FastAPI(lifespan=lifespan)


class Basket(BaseModel):
    product: str = Field(pattern=r"^[\w ]+$")
    quantity: int = Field(ge=1, le=1_000)


@api.post("/orders", status_code=201)
async def place_order(basket: Basket) -> dict[str, int]:
    try:
        async with sessions.begin() as session:
            session.add(order := Order(product=basket.product, quantity=basket.quantity))
            await session.flush()
            await invoice.using(tx=session).aenqueue(order.id)
            sale = update(Product).values(stock=Product.stock - order.quantity)
            await session.execute(sale.where(Product.name == order.product))
    except IntegrityError:
        raise HTTPException(409, "That is not in stock.") from None  # No order, and so no job.
    return {"id": order.id}


@api.get("/orders/{order_id}")
async def show_order(order_id: Annotated[int, Path(ge=1, lt=2**31)]) -> dict[str, int]:
    async with sessions() as session:
        if (order := await session.get(Order, order_id)) is None:
            raise HTTPException(404, "There is no such order.")
        return {"id": order.id, "invoiced": order.invoiced}
