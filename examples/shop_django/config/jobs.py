from backwave import App
from backwave.contrib.django import store

app = App(store(), on_refusal="raise")
