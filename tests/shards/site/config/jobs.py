from backwave import App
from backwave.contrib.django import store

app = App({"eu": store("default"), "us": store("us")})
