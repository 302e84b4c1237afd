from django.urls import path

from sessions_app.api import commands, insight, reads
from sessions_app.api.base import api

for module in (reads, insight, commands):
    api.add_router("", module.router)

urlpatterns = [path("api/v1/", api.urls)]
