"""A shop on FastAPI and SQLAlchemy, with the worker inside the web process.

export DATABASE_URL=postgresql://localhost/shop
backwave migrate "$DATABASE_URL"
uvicorn examples.shop_fastapi.web:api
curl localhost:8000/orders --json '{"product": "teapot", "quantity": 2}'
curl localhost:8000/orders/1
"""
