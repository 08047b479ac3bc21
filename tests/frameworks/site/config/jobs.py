from store.models import Order

from backwave import App, JobState
from backwave.contrib.django import store

app = App(store())


@app.observer("audit", states=[JobState.DEAD_LETTERED])
def audit(transition):
    Order.objects.create(note=f"dead {transition.name}")
