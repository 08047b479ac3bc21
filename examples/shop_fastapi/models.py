import os

from sqlalchemy import CheckConstraint, ForeignKey, make_url
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

DATABASE_URL = os.environ["DATABASE_URL"]

engine = create_async_engine(make_url(DATABASE_URL).set(drivername="postgresql+psycopg"))
sessions = async_sessionmaker(engine, expire_on_commit=False)


class Base(DeclarativeBase):
    pass


class Product(Base):
    __tablename__ = "products"
    name: Mapped[str] = mapped_column(primary_key=True)
    price: Mapped[int]
    stock: Mapped[int] = mapped_column(CheckConstraint("stock >= 0"))


class Order(Base):
    __tablename__ = "orders"
    id: Mapped[int] = mapped_column(primary_key=True)
    product: Mapped[str] = mapped_column(ForeignKey(Product.name))
    quantity: Mapped[int]
    invoiced: Mapped[int] = mapped_column(default=0)


async def open_shop() -> None:
    async with engine.begin() as connection:
        await connection.run_sync(Base.metadata.create_all)
        teapots = insert(Product).values(name="teapot", price=30, stock=10)
        await connection.execute(teapots.on_conflict_do_nothing())
